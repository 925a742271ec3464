"""What is known of each kind of task before torch loads: enough to check a config and to write a report."""

from dataclasses import dataclass

from kdbench.schema import Metric, TaskKindName


@dataclass(frozen=True)
class KindDeclaration:
    """The metrics that suit a kind of task, and whether it has classes."""

    metrics: tuple[Metric, ...]  # those that `task.metrics` may name
    has_classes: bool


KINDS: dict[TaskKindName, KindDeclaration] = {
    "classification": KindDeclaration(
        ("accuracy", "f1", "macro_f1", "matthews", "agreement"), has_classes=True
    ),
    "regression": KindDeclaration(("pearson", "spearman", "teacher_correlation"), has_classes=False),
    "span": KindDeclaration(("f1", "exact_match"), has_classes=False),
}


def infer_kind(labels: object, span: object) -> TaskKindName:
    """Returns the kind that a task's keys `labels` and `span` stand for."""
    return "span" if span else "regression" if labels is None else "classification"
