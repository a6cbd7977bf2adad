"""Text with tabs, commas, semicolons or another character between its fields."""
