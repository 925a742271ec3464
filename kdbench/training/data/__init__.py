"""A run's training rows, and the batches drawn from them."""
