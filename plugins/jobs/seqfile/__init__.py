"""SequenceFiles to training rows, and image folders to SequenceFiles."""
