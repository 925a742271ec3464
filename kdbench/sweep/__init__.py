"""From overrides to a checked plan of runs, and from a plan to jobs on a Hydra launcher."""
