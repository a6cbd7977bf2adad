"""The stages of a recipe: split, fit, write and publish, and what keeps a dataset up to date."""
