"""A published dataset: loading it, exporting it, adding days and erasing keys."""
