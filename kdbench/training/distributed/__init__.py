"""One run on several devices: its ranks, each one's share of a batch, and the mean of their gradients."""
