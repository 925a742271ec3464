"""How each kind reads a ready teacher's outputs, and holds its answers against the labels."""
