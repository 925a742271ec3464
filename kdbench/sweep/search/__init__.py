"""Which points a sweep has: its stages, grids and budget."""
