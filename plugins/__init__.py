"""What is found by name: jobs, sources, ops and formats. Nothing here imports Prefect."""
