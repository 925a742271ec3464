"""The five papers' published scores. The files beside this one hold them as printed, times 100."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

import yaml

from kdbench.schema import Schema


class PublishedScore(Schema):
    """One number of a paper's table, with its source and setting."""

    paper: str
    citation: str
    table: str
    split: Literal["dev", "test"]
    sweep: str  # the one that reproduces it
    note: str | None = None
    name: str  # of the row, in the paper
    role: Literal["teacher", "student"]
    # kdbench's names for them, where it has any.
    method: str | None = None
    case: str | None = None
    teacher: str | None = None
    student: str | None = None
    augment: bool | None = None
    task: str
    metric: str  # `a+b` is the mean of two
    value: float  # as a fraction, like kdbench's scores


@cache
def published_scores() -> list[PublishedScore]:
    return [score for path in sorted(Path(__file__).parent.glob("*.yaml")) for score in _read(path)]


def _read(path: Path) -> Iterator[PublishedScore]:
    paper = yaml.safe_load(path.read_bytes())
    for table in paper["tables"]:
        for row in table.pop("rows"):
            remarks = row.pop("remarks", {})  # on this row alone: by task, or for `all`
            for task, metrics in row.pop("scores").items():
                source = {"paper": path.stem, "citation": paper["citation"], **table, **row, "task": task}
                notes = (remarks.get("all"), remarks.get(task), source.get("note"))
                source["note"] = " ".join(filter(None, notes)) or None
                yield from (
                    PublishedScore(**source, metric=name, value=value / 100)
                    for name, value in metrics.items()
                )
