"""A run's report, as a self-contained page and as Markdown for Prefect."""
