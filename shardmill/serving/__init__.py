"""Raw rows to features, one request at a time."""
