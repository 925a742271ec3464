"""Carries jobs out, on local slots or on SLURM. What became of a run is read from the store."""
