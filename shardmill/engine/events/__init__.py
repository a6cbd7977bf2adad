"""Features over time, and the rules that need a key's other rows."""
