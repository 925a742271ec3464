"""What the stored files say, for people to read. Nothing here imports torch."""
