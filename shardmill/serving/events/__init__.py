"""The events that are newer than a dataset: where they are kept, and how requests find them."""
