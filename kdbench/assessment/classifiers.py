"""What a named model's outputs mean, and how long a text it reads. No weights are loaded here."""

import re
from dataclasses import dataclass, replace

import torch
from transformers import PreTrainedConfig

from kdbench.assessment.names import NamedModel
from kdbench.console import counted
from kdbench.errors import UserError
from kdbench.models.heads import has_sigmoid, order_by_name
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.shipping.finished import FinishedRun
from kdbench.tasks.kinds.answers.wording import listed

_NO_LIMIT = 10**9  # tokenizers that state none have a far larger number
_USUAL_LENGTH = 512


@dataclass(frozen=True)
class Classifier:
    """A model that gives a text, or a pair of texts, a class, a score or a list of tags or labels."""

    named: NamedModel
    metadata: ModelMetadata
    classes: tuple[str, ...] | None  # in the order of its outputs; None for a score
    max_length: int

    @property
    def outputs(self) -> int:
        return self.metadata.outputs

    @property
    def has_names(self) -> bool:
        """Whether its outputs have other names than transformers' LABEL_0, LABEL_1 and so on."""
        if self.classes is None:
            return self.metadata.config.problem_type == "regression"
        return not all(re.fullmatch(r"LABEL_\d+", name) for name in self.classes)

    @property
    def gives_sigmoid(self) -> bool:
        """Whether its score is the sigmoid of its output."""
        return self.classes is None and has_sigmoid(self.metadata.config)

    def renamed(self, labels: tuple[str, ...]) -> "Classifier":
        """Returns it with its outputs named. Of two names for one output, the second is the logit's class."""
        if self.classes is None and self.has_names:
            raise UserError(f"--labels: {self.named.name} gives a score, not a class. Leave that flag out.")
        if len(set(labels)) != len(labels) or len(labels) != max(2, self.outputs) or not all(labels):
            raise UserError(
                f"--labels: {self.named.name} has {counted(self.outputs, 'output')}. Give "
                f"{max(2, self.outputs)} different names in their order, with commas between."
            )
        return replace(self, classes=labels)

    def order(self, classes: tuple[str, ...] | None) -> tuple[int, ...]:
        """Returns which of its outputs each of `classes` is. Raises UserError unless they are its own."""
        if (order := _order(self.classes, classes)) is not None:
            return order
        own, other = (
            f"the classes {listed(some)}" if some else "a score" for some in (self.classes, classes)
        )
        could_match = len(self.classes or "01") == len(classes or "01")
        raise self.named.refusal(
            f"gives {own}, but the other model gives {other}. Name two models of one task"
            + ", or name the outputs of one in their order with --labels" * could_match
            + "."
        )


def open_classifier(named: NamedModel, max_length: int | None = None) -> Classifier:
    """Reads a model's config and tokenizer. Raises UserError unless its answers can be scored."""
    if named.run:
        FinishedRun(*named.run, torch.device("cpu")).require_weights()
    metadata = load_metadata(named.source, named.key)
    classes = named.form.classes(metadata.config, has_sigmoid(metadata.config), named.refusal)
    return Classifier(named, metadata, classes, _length(named, metadata, max_length))


def name_outputs(
    model: Classifier, teacher: Classifier | None, labels: tuple[str, ...]
) -> tuple[Classifier, Classifier | None]:
    """Gives `labels` to the model's outputs, or to the teacher's if only those lack names.

    A teacher with the model's own names, or with none, is renamed with it.
    """
    if teacher and model.has_names and not teacher.has_names:
        return model, teacher.renamed(labels)
    renamed = model.renamed(labels)
    if teacher and (order := _order(model.classes, teacher.classes)):
        teacher = teacher.renamed(tuple(labels[index] for index in order) if teacher.classes else labels)
    elif teacher and not teacher.has_names:
        teacher = teacher.renamed(labels)
    return renamed, teacher


def _order(names: tuple[str, ...] | None, classes: tuple[str, ...] | None) -> tuple[int, ...] | None:
    if names == classes:
        return tuple(range(len(names or ["score"])))
    return order_by_name(PreTrainedConfig(id2label=dict(enumerate(names))), classes) if names else None


def _length(named: NamedModel, metadata: ModelMetadata, given: int | None) -> int:
    if given is None:
        stated = named.run[2]["max_length"] if named.run else metadata.tokenizer.model_max_length
        limit = min(int(stated), metadata.max_length)
        return limit if limit < _NO_LIMIT else _USUAL_LENGTH
    least = metadata.tokenizer.num_special_tokens_to_add(pair=True) + 2
    if not least <= given <= (most := min(metadata.max_length, _NO_LIMIT)):
        raise UserError(f"--max-length: {named.name} cannot read {given} tokens. Give {least} to {most}.")
    return given
