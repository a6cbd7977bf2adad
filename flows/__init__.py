"""One short Prefect flow per job."""
