"""The audit: what a sample of rows says of each feature, and what is probably wrong."""
