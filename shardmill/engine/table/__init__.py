"""Tables of any format as checked, typed rows."""
