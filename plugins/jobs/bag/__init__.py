"""Bagging for data on disk."""
