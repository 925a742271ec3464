"""Views of a sweep in Weights & Biases."""
