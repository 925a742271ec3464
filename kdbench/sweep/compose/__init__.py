"""Turns overrides into one typed config."""
