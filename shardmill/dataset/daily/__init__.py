"""What lets a dataset live on from night to night: its journal and its window."""
