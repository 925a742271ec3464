"""The loss of a method: the weighted sum of its terms, from both models' forward passes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from kdbench.console import log
from kdbench.errors import UserError
from kdbench.features import Batch, Features
from kdbench.losses.numerics import gradients_to_teacher
from kdbench.terms.base import LOGGED, Context
from kdbench.terms.catalog import TermSpec
from kdbench.terms.logged import loggable
from kdbench.terms.plugins import describe_plugin
from kdbench.terms.weight_schedules import weight_schedule
from kdbench.terms.weighted import WeightedTerm, is_projected, layers_of
from kdbench.training.backend.devices import reseed
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.distributed.share import Share, share_of
from kdbench.training.runner import ModelRunner
from kdbench.training.teachers.base import SummarySource, TeacherSource

_CPU = torch.device("cpu")


class Objective(nn.Module):
    """Turns a batch into the loss. Its parameters are the terms' own, and the projection that they share."""

    def __init__(
        self,
        specs: Mapping[str, TermSpec],
        context: Context,
        teacher: TeacherSource | None,
        seed: int,
        group: Group = ALONE,
    ) -> None:
        super().__init__()
        self.group = group
        self.terms: list[WeightedTerm] = []
        self._specs = specs
        self.asked_shares = {name: spec.gradient_share for name, spec in specs.items() if spec.gradient_share}
        # By name, so that the order in a YAML file, which is not in the id, cannot change a sum's rounding.
        for name, spec in sorted(specs.items()):
            reseed(_CPU, seed, "term", name)
            module = spec.build()
            shapes = (module.needs, context.student, context.teacher)
            projected = is_projected(*shapes) and not (module.needs.takes_basis and context.basis is not None)
            term = WeightedTerm(
                name,
                module,
                spec.weight,
                spec.phase,
                layers_of(*shapes),
                projected,
                spec.options,
                schedule=weight_schedule(spec.weight_schedule) if spec.weight_schedule else None,
            )
            module.prepare(replace(context, view=teacher.view(term) if teacher else None))
            if spec.parameter_lr and not any(own.requires_grad for own in module.parameters()):
                log.warning(f"terms.{name}.parameter_lr has no effect: the term has made no parameters.")
            if spec.save_parameters and not (module.state_dict() or projected):
                log.warning(f"terms.{name}.save_parameters has no effect: the term has made no parameters.")
            self.terms.append(term)
            self.add_module(f"term_{name}", module)
        if context.teacher and any(term.projected for term in self.terms):
            reseed(_CPU, seed, "projection")
            self.projection = nn.Linear(context.student.width, context.teacher.width)
            if context.basis is not None:  # the way back is known, and a random one would undo the start
                self.projection.load_state_dict(
                    {"weight": context.basis, "bias": torch.zeros(len(context.basis))}
                )

    def weighted(self, phase: str | None) -> list[WeightedTerm]:
        """Returns the terms that train in a phase."""
        return [term for term in self.terms if term.weight and term.phase == phase]

    def set_weights(self, weights: Mapping[str, float]) -> None:
        self.terms[:] = [replace(term, weight=weights.get(term.name, term.weight)) for term in self.terms]

    def own_rates(self) -> dict[Tensor, float]:
        """Returns the peak rate of each parameter whose term has a `parameter_lr`."""
        rates = ((term.module, self._specs[term.name].parameter_lr) for term in self.terms)
        return {parameter: rate for module, rate in rates if rate for parameter in module.parameters()}

    def saved_states(self) -> dict[str, dict[str, Tensor]]:
        """Returns CPU copies of the tensors of each term with `save_parameters`, and of its projection."""
        states = {}
        for term in (term for term in self.terms if self._specs[term.name].save_parameters):
            state = term.module.state_dict()
            if term.projected:
                state |= self.projection.state_dict(prefix="shared_projection.")
            tensors = ((name, value) for name, value in state.items() if isinstance(value, Tensor))
            states[term.name] = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors}
        return states

    def forward(
        self,
        student: ModelRunner,
        teacher: SummarySource | None,
        batch: Batch,
        phase: str | None = None,
        log_zero_weight: bool = False,
        detach: bool = True,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns the loss, and each term's value before its weight.

        Among several ranks, it is their mean that is the batch's, for the values and for their gradients.
        `log_zero_weight` adds the values of the terms of weight 0. Without `detach`, all keep their graph.
        What the terms log is among the values too, under its key in the curve.
        """
        terms = [term for term in self.terms if term.phase == phase]
        weighted = self.weighted(phase)
        batch = replace(batch, read_ids=student.input_ids)
        values = self._evaluate(weighted, student, teacher, batch)
        # A term stays in the graph where its schedule gives 0, so that every step trains the same parameters.
        loss = torch.stack([term.weight_at(batch.progress) * values[term.name] for term in weighted]).sum()
        # Afterwards and in passes of their own, so that they cannot shift a draw or a rounding of the others.
        if unweighted := [term for term in terms if log_zero_weight and not term.weight]:
            with torch.no_grad():
                values |= self._evaluate(unweighted, student, teacher, batch)
        return loss, {name: value.detach() for name, value in values.items()} if detach else values

    def _evaluate(
        self, terms: list[WeightedTerm], student: ModelRunner, teacher: SummarySource | None, batch: Batch
    ) -> dict[str, Tensor]:
        """Runs the teacher, then the student, and then each term on what the two gave."""
        teacher_terms = [term for term in terms if term.needs.teacher]
        share = share_of(self.group, student.lengths(batch.rows))
        summaries = teacher.summaries(teacher_terms, batch, share) if teacher_terms and teacher else {}
        features = student_features(student, terms, batch.rows, share)
        values = {}
        for term, term_features in zip(terms, features, strict=True):
            vars(term.module).pop(LOGGED, None)  # from `summarize`, which a cache would skip
            value = self._call(term, term_features, summaries.get(term.name), share.batch_for(term, batch))
            values[term.name] = share.weigh(term, value)
            for name, logged in vars(term.module).pop(LOGGED, {}).items():
                logged = loggable(f"the term {term.name}", name, logged, value.device)
                values[f"terms/{term.name}/{name}"] = share.weigh(term, logged)
        return values

    def _call(self, term: WeightedTerm, student: Features, summary: Any, batch: Batch) -> Tensor:
        with gradients_to_teacher() if term.trains_teacher_side else nullcontext():
            value = term.module(self._project(student) if term.projected else student, summary, batch)
        if not isinstance(value, Tensor) or value.ndim:
            raise UserError(f"the term {term.name} must return a scalar tensor. Take a mean or a sum.")
        return value

    def _project(self, features: Features) -> Features:
        counted = features.mask[:, None, :, None]
        hidden = features.once(self.projection, lambda: self.projection(features.hidden).where(counted, 0))
        return replace(features, hidden=hidden)


def student_features(
    student: ModelRunner, terms: Sequence[WeightedTerm], rows: Tensor, share: Share
) -> list[Features]:
    """Runs the student on this rank's share of the batch `rows`, and returns the features of each term."""
    with share.own_draws(student.network.device):
        own = student.features(share.own(rows), [(term.layers.student, term.needs) for term in terms])
    return share.features_for(terms, own, student.lengths(rows))


def formula(specs: Mapping[str, TermSpec], measured: Mapping[str, float] | None = None) -> str:
    """Returns the objective as text, such as `0.5*task + 0.5*soft(temperature=5)`.

    Options at their defaults are left out. A weight that is not yet `measured` reads `share(0.25)`, and
    one on a schedule `0.5*warmup(end=0.2)`.
    """

    def describe(name: str, spec: TermSpec) -> str:
        options = (
            f"{key}={value:g}" if type(value) is float else f"{key}={value}"
            for key, value in spec.options.items()
        )
        weight = f"{(measured or {}).get(name, spec.weight):g}"
        if spec.gradient_share and name not in (measured or {}):
            weight = f"share({spec.gradient_share:g})"
        if spec.weight_schedule:
            weight += f"*{describe_plugin(spec.weight_schedule)}"
        return f"{weight}*{name}" + (f"({', '.join(options)})" if spec.options else "")

    def of_phase(phase: str | None) -> str:
        return " + ".join(describe(name, spec) for name, spec in specs.items() if spec.phase == phase)

    earlier = dict.fromkeys(spec.phase for spec in specs.values() if spec.phase)
    return "; then ".join([*(f"{phase}: {of_phase(phase)}" for phase in earlier), of_phase(None)])
