"""Tasks: reading, encoding, the task loss and scoring."""
