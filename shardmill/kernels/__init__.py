"""Numba kernels: arrays in, arrays out, no Python per row."""
