"""Transformations, one module or package per op."""
