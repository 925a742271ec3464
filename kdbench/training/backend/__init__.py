"""The device, its arithmetic, and the software that a run records."""
