"""The click-log job: its built-in recipes, their sidecars, and proposing a recipe."""
