"""Readers of the built-in data sets."""
