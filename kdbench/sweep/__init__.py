"""Turns overrides into a checked plan of runs, and a plan into jobs on a Hydra launcher."""
