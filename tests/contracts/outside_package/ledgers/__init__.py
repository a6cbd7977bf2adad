"""A package that adds an op, a reader and a writer through the public modules alone."""
