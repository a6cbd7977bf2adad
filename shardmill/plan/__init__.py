"""A recipe compiled against its input's schema, to a typed graph with its lineage."""
