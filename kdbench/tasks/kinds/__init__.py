"""All that differs by kind of task."""
