"""Downloads and tokenises all that a sweep needs."""

from collections.abc import Iterator

import torch

from kdbench.models.blueprint import read_blueprint
from kdbench.models.sources import fetch
from kdbench.sweep.plan import Plan
from kdbench.tasks.encoding import Encoder
from kdbench.training.material import load_material


def prefetch(plan: Plan) -> Iterator[str]:
    """Names each thing as it is done. Planning has already read the data, the configs and the tokenizers."""
    done: set[object] = set()
    for spec in (run.spec for run in plan.runs):
        readers = {spec.role: spec.model.source} | ({"teacher": spec.teacher.source} if spec.teacher else {})
        for role, source in (
            readers | {"augmentation": spec.augmentation and spec.augmentation.source}
        ).items():
            if source and source not in done:
                done.add(source)
                fetch(source, f"{role}.checkpoint")
                yield f"the weights of {source.checkpoint}"
        length = spec.training.max_length
        for role, source in readers.items():
            key = (
                source,
                spec.data_digest,
                spec.unlabeled and spec.unlabeled.digest,
                length,
                spec.data.task.span,
            )
            if source and key not in done:
                done.add(key)
                # Augmenting needs no network but much arithmetic, so it is left to the nodes.
                data = load_material(spec.model_copy(update={"augmentation": None}), torch.device("cpu"))
                encoder = Encoder(
                    read_blueprint(source, f"{role}.checkpoint").tokenizer, length, data.task.span
                )
                for split in data.splits.values():
                    encoder.stored(split, source.version, plan.store.cache)
                yield f"{data.task.name} in up to {length} tokens of {source.checkpoint}"
