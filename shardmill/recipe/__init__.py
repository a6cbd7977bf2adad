"""What users write: recipes as validated data, and the contract of an op."""
