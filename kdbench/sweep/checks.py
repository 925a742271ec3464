"""Whether a point's terms are sound, and suit its task and its two models."""

from dataclasses import dataclass

from kdbench.errors import UserError, did_you_mean, first_line
from kdbench.features import ModelShape
from kdbench.models.blueprint import Blueprint
from kdbench.sweep.config import Config, TermConfig
from kdbench.sweep.grid import Point
from kdbench.sweep.validation import validate
from kdbench.terms.base import Needs
from kdbench.terms.catalog import BUILT_IN, TermSpec, locate, options_schema
from kdbench.training.objective import layers_of

_RESERVED = ("loss", "grad_norm")  # names in a run's curve


@dataclass(frozen=True)
class Candidate:
    """A model that a run would use."""

    blueprint: Blueprint
    shape: ModelShape


def plan_terms(config: Config, point: Point) -> tuple[dict[str, TermSpec], dict[str, Needs]]:
    specs, needs = {}, {}
    for name, term in config.terms.items():
        if term.enabled:
            specs[name] = _term_spec(name, term, point)
            try:
                needs[name] = specs[name].build().needs
            except Exception as error:  # a user's constructor may refuse its options in any way
                raise UserError(f"terms.{name}: {first_line(error)}") from error
            if config.task.kind not in needs[name].task_kinds:
                raise UserError(
                    f"terms.{name} cannot work on {config.task.name}, a {config.task.kind} task. "
                    f"Choose another method, or switch it off with terms.{name}.enabled=false."
                )
    if not any(spec.weight for spec in specs.values()):
        raise UserError("terms: no term has a weight above 0, so nothing would be learnt. Raise a weight.")
    return specs, needs


def check_length(blueprint: Blueprint, max_length: int, key: str) -> None:
    if max_length > blueprint.max_length:
        raise UserError(
            f"{key}={max_length}: {blueprint.source.checkpoint} reads {blueprint.max_length} tokens at most. "
            f"Lower {key}."
        )


def check_pairing(name: str, needs: Needs, student: Candidate, teacher: Candidate | None) -> None:
    switch_off = f"switch it off with terms.{name}.enabled=false"
    if (
        teacher
        and needs.shared_tokenizer
        and student.blueprint.tokenization != teacher.blueprint.tokenization
    ):
        raise UserError(
            f"terms.{name} compares the models token by token, but {teacher.blueprint.source.checkpoint} and "
            f"{student.blueprint.source.checkpoint} have different tokenizers. Choose a student with the "
            "teacher's tokenizer, such as student=from_teacher, or a method such as kd."
        )
    try:
        layers = layers_of(needs, student.shape, teacher.shape if teacher else None)
    except UserError as error:
        raise UserError(f"terms.{name}.layers: {error}") from error
    if needs.layers is not None and len(layers.student) < needs.min_layers:
        raise UserError(
            f"terms.{name} needs {needs.min_layers} aligned layers, but has only {layers}. "
            f"Use a deeper student or another layer map, or {switch_off}."
        )


def _term_spec(name: str, term: TermConfig, point: Point) -> TermSpec:
    if name in _RESERVED:
        raise UserError(f"terms.{name}: the curves use that name already. Give the term another.")
    target = term.target or BUILT_IN.get(name)
    if target is None:
        hint = did_you_mean(name, BUILT_IN) or f" The built-in terms are {', '.join(BUILT_IN)}."
        raise UserError(
            f"terms.{name}: there is no such term.{hint} For your own, set terms.{name}._target_."
        )
    try:
        schema = options_schema(locate(target))
    except UserError as error:
        raise UserError(f"terms.{name}._target_: {error}") from error
    options = validate(schema, term.options, point, inside=("terms", name))
    return TermSpec(
        target=target, weight=term.weight, options=options.model_dump(mode="json", exclude_defaults=True)
    )
