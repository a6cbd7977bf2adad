"""Types, storage and errors that every layer shares. Nothing here imports Prefect."""
