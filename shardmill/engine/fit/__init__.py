"""Fitting: gathering each shard's statistics, and merging them into state."""
