"""Recognises stored results that an earlier training loop got wrong, although their ids still fit."""

from kdbench.runs.store import Result
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.training.spec import RunSpec

LOOP_VERSION = 2  # 1, which results do not record, gave a step's short last batch a full one's weight


def overweighted_a_batch(spec: RunSpec, result: Result) -> bool:
    """Whether the run may have given a step's short last batch the weight of a full one."""
    size, batches = spec.training.batch_size, spec.training.train.accumulation
    if batches == 1 or "loop_version" in result:
        return False
    if kind_of(spec.data.task).uses_windows or spec.step:  # the result counts neither windows nor a quiz
        return True
    rows = sum(result["rows"].get(origin, 0) for origin in ("train", "augmented", "unlabeled"))
    return bool(rows % (size * batches) > size and rows % size)
