"""Stored runs, read and grouped for comparison."""
