"""A method: the weighted sum of its terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.errors import UserError
from kdbench.features import Batch, ModelShape
from kdbench.terms.base import Context, Needs, Term
from kdbench.terms.catalog import TermSpec
from kdbench.terms.layer_maps import Alignment, align
from kdbench.training.batches import Reader
from kdbench.training.devices import reseed


@dataclass(frozen=True)
class Part:
    """A term in its place in an objective."""

    name: str
    term: Term
    weight: float
    layers: Alignment


class LiveTeacher:
    """Gives the terms' summaries by running a frozen teacher."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        reader.network.eval().requires_grad_(False)

    @torch.no_grad()
    def summaries(self, parts: Sequence[Part], batch: Batch) -> dict[str, Any]:
        activations = self.reader.read(batch, states=any(part.layers.teacher for part in parts))
        return {part.name: part.term.summarize(activations.features(part.layers.teacher)) for part in parts}


class Objective(nn.Module):
    """Its parameters are those that the terms own."""

    def __init__(self, specs: Mapping[str, TermSpec], context: Context, seed: int) -> None:
        super().__init__()
        self.parts: list[Part] = []
        # By name, so that the order in a YAML file, which is not in the id, cannot change a sum's rounding.
        for name, spec in sorted(specs.items()):
            reseed(torch.device("cpu"), seed, "term", name)
            term = spec.build()
            term.prepare(context)
            self.parts.append(
                Part(name, term, spec.weight, layers_of(term.needs, context.student, context.teacher))
            )
            self.add_module(f"term_{name}", term)

    def forward(
        self, student: Reader, teacher: LiveTeacher | None, batch: Batch, watch: bool = False
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and each term's value before its weight. `watch` adds the terms of weight 0."""
        # Those come last, so that their random draws cannot shift the others'.
        parts = sorted(
            (part for part in self.parts if part.weight or watch), key=lambda part: not part.weight
        )
        taught = [part for part in parts if part.term.needs.teacher]
        summaries = teacher.summaries(taught, batch) if taught and teacher else {}
        activations = student.read(batch, states=any(part.layers.student for part in parts))
        values = {}
        for part in parts:
            with torch.set_grad_enabled(bool(part.weight)):
                value = part.term(activations.features(part.layers.student), summaries.get(part.name), batch)
            if not isinstance(value, Tensor) or value.ndim:
                raise UserError(f"the term {part.name} must return a scalar tensor. Take a mean or a sum.")
            values[part.name] = value
        loss = torch.stack([part.weight * values[part.name] for part in parts if part.weight]).sum()
        return loss, {name: value.detach() for name, value in values.items()}


def layers_of(needs: Needs, student: ModelShape, teacher: ModelShape | None) -> Alignment:
    if needs.layers is None:
        return Alignment()
    return align(needs.layers, student.layers, (teacher if teacher and needs.teacher else student).layers)


def formula(specs: Mapping[str, TermSpec]) -> str:
    """Such as `0.5*task + 0.5*soft(temperature=5)`, with the options that are not at their defaults."""

    def spelled(name: str, spec: TermSpec) -> str:
        options = (
            f"{key}={value:g}" if type(value) is float else f"{key}={value}"
            for key, value in spec.options.items()
        )
        return f"{spec.weight:g}*{name}" + (f"({', '.join(options)})" if spec.options else "")

    return " + ".join(spelled(name, spec) for name, spec in specs.items())
