"""All that differs by kind of task. `base.py` has the interface, and `catalog.py` finds a task's kind."""
