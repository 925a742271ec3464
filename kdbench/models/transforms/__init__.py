"""The transforms that make a student of a checkpoint."""
