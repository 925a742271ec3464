"""The one training loop, and all that turns a run's spec into its stored result."""
