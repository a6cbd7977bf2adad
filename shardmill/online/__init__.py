"""A dataset's transformer behind HTTP."""
