"""Tasks: their rows, their tokens, their metrics, and all that differs by kind."""
