"""The interface of a student transform. A student is a checkpoint and a list of these, applied in order."""

from collections.abc import Hashable, Iterable
from typing import Protocol

from transformers import PreTrainedModel

from kdbench.models.metadata import ModelMetadata


class StudentTransform(Hashable, Protocol):
    """One change to a loaded checkpoint, made before training. `ModelSpec.transforms` lists a run's."""

    def plan(self, metadata: ModelMetadata) -> ModelMetadata:
        """Returns the model as it will be, without any weights. Raises UserError if it does not suit."""

    def apply(self, model: PreTrainedModel, metadata: ModelMetadata) -> PreTrainedModel:
        """Returns the changed model, which may be the given one. `metadata` is that of its checkpoint."""


def plan_transforms(metadata: ModelMetadata, transforms: Iterable[StudentTransform]) -> ModelMetadata:
    """Returns the metadata of the student that the transforms make of a checkpoint."""
    for transform in transforms:
        metadata = transform.plan(metadata)
    return metadata
