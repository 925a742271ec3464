"""The speed benchmark. Its plain form needs neither the hub, nor Hydra, `datasets` or W&B."""
