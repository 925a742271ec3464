"""Runs a plan through Hydra: its stages in turn, and their runs in waves."""
