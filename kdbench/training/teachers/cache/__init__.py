"""The teacher cache: each term's summary of each training example, computed once and read from disk."""
