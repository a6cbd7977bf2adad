"""The shipped deployments, and the code that loads and serves them."""
