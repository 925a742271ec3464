"""A user's own tables: their formats, their columns and their labels."""
