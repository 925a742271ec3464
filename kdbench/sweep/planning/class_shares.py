"""The share of each class in a task's training rows, for the plan."""

import numpy as np

from kdbench.tasks.data import TaskData

_LARGEST_NAMED, _SMALLEST_NAMED = 9, 3
_LONGEST_NAME = 40


def describe_shares(data: TaskData) -> list[str]:
    """Returns a note on the class shares, the largest first, and one on their weights where that matters."""
    task, kind = data.task, data.kind
    if task.labels is None or not task.has_labels("train"):
        return []
    (counts, total), weights = kind.class_counts(data.train), kind.class_weights(data.train)
    order = np.argsort(-counts, kind="stable")
    shares = [f"{task.labels[at][:_LONGEST_NAME]!r} {100 * counts[at] / total:.3g}%" for at in order]
    if (others := len(shares) - _LARGEST_NAMED - _SMALLEST_NAMED) > 1:
        shares[_LARGEST_NAMED:-_SMALLEST_NAMED] = [f"{others:,} more"]
    notes = [f"class shares of {task.name}, in {total:,} training {kind.counted_unit}: {', '.join(shares)}"]
    if weights is not None:
        notes.append(f"task.class_weights: from {weights.min():.3g} to {weights.max():.3g}")
    elif advice := kind.skew_note(counts):
        notes.append(advice)
    return notes
