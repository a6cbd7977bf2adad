"""A recipe as a scikit-learn transformer, which fits a table in memory."""
