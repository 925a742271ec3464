"""Turns the points of a sweep into checked run specs."""
