"""The back ends that run expressions. Each is a table from primitive to implementation."""
