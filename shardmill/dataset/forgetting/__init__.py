"""Erasing keys from a published dataset."""
