"""The input, parsed once into numbers and codes for all of a run's passes."""
