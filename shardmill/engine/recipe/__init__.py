"""Recipes: which columns become which features, and the engine that fits and applies them."""
