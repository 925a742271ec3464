"""The training loop, and the state that it logs and saves."""
