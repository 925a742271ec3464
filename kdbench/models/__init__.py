"""Models: finding, loading, shrinking and running them. All knowledge of model families is here."""
