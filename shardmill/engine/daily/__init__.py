"""What lets a dataset live on from night to night: its journal, its window and its ids."""
