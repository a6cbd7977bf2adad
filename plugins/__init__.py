"""What is found by name: jobs, ops and formats. Nothing here imports Prefect."""

from shardmill.core.moved import forward_old_imports

forward_old_imports()
