"""Statistics that merge exactly: any sharding gives the table of one pass."""
