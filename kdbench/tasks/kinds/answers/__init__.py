"""A model's answers outside a run: the tables that `predict`, `evaluate` and `compress` read for each kind,
and how the answers are scored on them. Importing it loads no torch.
"""
