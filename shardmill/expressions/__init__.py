"""Expressions over columns, which ops and SQL are lowered to and which every back end runs."""
