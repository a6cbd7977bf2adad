"""Writing: encoding rows with the fitted state, and measuring what was written."""
