"""A published dataset in use: read for training, or applied to new rows for serving."""
