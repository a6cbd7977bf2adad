"""Reading and writing tables in any format, and the contracts of formats and sources."""
