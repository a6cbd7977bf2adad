"""Prefect tasks, named for their stage."""
