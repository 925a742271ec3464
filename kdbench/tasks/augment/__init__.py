"""New training texts, made from the given ones."""
