"""Whole tables on disk to token ids, and back."""
