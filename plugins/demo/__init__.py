"""Generated inputs, for trying a job without data."""
