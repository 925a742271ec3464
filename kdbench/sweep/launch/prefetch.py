"""Downloads and tokenises all that a sweep needs."""

from collections.abc import Iterable, Iterator

import torch

from kdbench.models.metadata import load_metadata
from kdbench.models.sources import ModelSource, fetch
from kdbench.sweep.planning.plan import Plan
from kdbench.training.data.dataset import load_training_data, tokenize_splits
from kdbench.training.spec import RunSpec


def prefetch(plan: Plan) -> Iterator[str]:
    """Fetches the plan's weights and tokenises its data, and yields a description of each when it is done.

    Planning has already read the data, the configs and the tokenizers.
    """
    specs = [run.spec for run in plan.runs]
    roles = {source: role for spec in specs for role, source in _models(spec).items()}
    roles |= {spec.augmentation.source: "augmentation" for spec in specs if spec.augmentation}
    for source, role in roles.items():
        fetch(source, f"{role}.checkpoint")
        yield f"the weights of {source.checkpoint}"
    yield from tokenize(specs)


def tokenize(specs: Iterable[RunSpec]) -> list[str]:
    """Stores each model's tokens of each data set, which jobs that start together would all make."""
    done: dict[object, str] = {}
    for spec in specs:
        length = spec.training.max_length
        for role, source in _models(spec).items():
            key = (
                source,
                spec.data_digest,
                spec.unlabeled and spec.unlabeled.digest,
                length,
                spec.data.task.span,
            )
            if key not in done:
                # Augmenting needs no network but much arithmetic, so it is left to the nodes.
                data = load_training_data(spec.model_copy(update={"augmentation": None}), torch.device("cpu"))
                tokenizer = load_metadata(source, f"{role}.checkpoint").tokenizer
                tokenize_splits(data, tokenizer, source.version, spec)
                done[key] = f"{data.task.name} in up to {length} tokens of {source.checkpoint}"
    return list(done.values())


def _models(spec: RunSpec) -> dict[str, ModelSource]:
    sources = {spec.role: spec.model.source} | ({"teacher": spec.teacher.source} if spec.teacher else {})
    return {role: source for role, source in sources.items() if source}
