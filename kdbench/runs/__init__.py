"""Runs: their identity, the files that hold them, and their mirror in W&B."""
