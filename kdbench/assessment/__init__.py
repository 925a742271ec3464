"""Scores any classifier on a table, alone or against a teacher: the work of `kdbench evaluate`."""
