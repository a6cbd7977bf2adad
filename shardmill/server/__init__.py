"""The local Prefect server that runs when no API is configured."""
