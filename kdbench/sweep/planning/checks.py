"""Whether a point's terms and step are sound, and suit its task and its two models."""

from collections.abc import Collection, Mapping
from typing import Any

from kdbench.console import counted
from kdbench.errors import UserError, did_you_mean
from kdbench.escaping import override
from kdbench.models.families import takes_token_types
from kdbench.models.metadata import ModelMetadata
from kdbench.schema import TaskKindName
from kdbench.sweep.compose.config import Config, TermConfig
from kdbench.sweep.compose.points import Point
from kdbench.sweep.compose.validation import validate
from kdbench.sweep.planning.sections import about, planned_weight_schedule, require_section
from kdbench.tasks.kinds.declarations import KINDS
from kdbench.terms.base import Needs, Term
from kdbench.terms.catalog import BUILT_IN, ComponentSpec, TermSpec, is_foreign, locate, options_schema
from kdbench.terms.plugins import section_of
from kdbench.terms.weighted import layers_of
from kdbench.training.loop.metric_logger import STEP_VALUES
from kdbench.training.steps import catalog as steps

PlannedTerms = dict[tuple[str, str, TaskKindName], tuple[TermSpec, Term]]  # by name, config and kind of task


def plan_terms(
    config: Config, point: Point, kind: TaskKindName, known: PlannedTerms | None = None
) -> tuple[dict[str, TermSpec], dict[str, Term]]:
    """Checks a point's enabled terms, and returns their specs and their modules, by name.

    `known` caches the plan's terms, since the points of a grid share most of theirs.
    """
    specs, built, phases, known = {}, {}, config.method.phases, {} if known is None else known
    for name in config.method.optional:
        if name not in config.terms:
            hint = did_you_mean(name, config.terms) or f" Choose from {', '.join(config.terms)}."
            raise UserError(f"method.optional: {config.method.name} has no term {name}.{hint}")
    for name, term in config.terms.items():
        if term.enabled:
            require_section(f"terms.{name}.weight_schedule", term.weight_schedule, point)
            if (key := (name, repr(vars(term) | term.options), kind)) not in known:
                known[key] = _plan_term(name, term, point, kind)
            specs[name], built[name] = known[key]
    for name, spec in specs.items():
        kinds = built[name].needs.task_kinds
        if kinds is not None and kind not in kinds:
            raise UserError(
                f"terms.{name} cannot work on {config.task.name}, a {kind} task, only on "
                f"{' or '.join(kinds)}: here {KINDS[kind].answer}. Choose another method, or "
                f"{_switch_off(name)}."
            )
        if spec.phase is not None and spec.phase not in phases:
            raise UserError(
                f"terms.{name}.phase={spec.phase}: method.phases has {', '.join(phases) or 'no phases'}. "
                "Name one of those, or null for the main phase."
            )
    require_weights(specs, phases)
    return specs, built


def _plan_term(name: str, config: TermConfig, point: Point, kind: TaskKindName) -> tuple[TermSpec, Term]:
    spec = _term_spec(name, config, point)
    with about(f"terms.{name}"):
        term = spec.build()
    idle = term.idle_options(kind)
    active = {key: value for key, value in spec.options.items() if key not in idle}
    may_prepare = is_foreign(term) and type(term).prepare is not Term.prepare
    may_own = may_prepare or bool(term.state_dict()) or getattr(term, "makes_parameters", False)
    may_project = term.needs.projection or term.needs.equal_widths
    for key, has_use in (("parameter_lr", may_own), ("save_parameters", may_own or may_project)):
        if getattr(config, key) and not has_use:
            raise UserError(f"terms.{name}.{key}: the term has no parameters of its own. Leave the key out.")
    changes = {"options": active, "save_parameters": config.save_parameters}
    with about(f"terms.{name}.weight_schedule"):
        schedule = (
            planned_weight_schedule(section_of(config.weight_schedule)) if config.weight_schedule else None
        )
    if config.weight:  # else it is only logged, and neither has an effect
        changes |= {"weight_schedule": schedule, "parameter_lr": config.parameter_lr}
    return spec.model_copy(update=changes), term


def require_weights(specs: Mapping[str, TermSpec], phases: Collection[str]) -> None:
    """Raises `UserError` if a phase has no term with a weight above 0."""
    for phase in (*phases, None):
        if not any(spec.weight for spec in specs.values() if spec.phase == phase):
            which = f" of the {phase or 'main'} phase" if phases else ""
            raise UserError(
                f"terms: no term{which} has a weight above 0, so nothing would be learnt. Raise one."
            )


def plan_step(config: Config, point: Point) -> ComponentSpec | None:
    """Returns the checked spec of the method's step, or None if it names none."""
    if (step := config.method.step) is None:
        return None
    if step.name not in steps.BUILT_IN:
        raise UserError(f"method.step.name={step.name}: choose from {', '.join(steps.BUILT_IN)}.")
    target = steps.BUILT_IN[step.name]
    spec = ComponentSpec(
        target=target, options=_options(locate(target), step.options, point, "method", "step")
    )
    with about("method.step"):
        spec.instantiate()
    return spec


def check_length(metadata: ModelMetadata, max_length: int, key: str) -> None:
    """Raises `UserError` if the model cannot read `max_length` tokens. `key` is the config key to blame."""
    if max_length > metadata.max_length:
        raise UserError(
            f"{override(key, max_length)}: {metadata.source.checkpoint} reads {metadata.max_length} tokens "
            f"at most. Lower {key}."
        )


def check_token_types(metadata: ModelMetadata, texts: int, key: str) -> None:
    """Raises `UserError` if the tokenizer gives token types that the model lacks.

    `texts` is how many texts a row has.
    """
    known = getattr(metadata.config, "type_vocab_size", None)
    if known and takes_token_types(metadata.config):
        highest = max(metadata.tokenizer(*["a"] * texts).get("token_type_ids") or [0])
        if highest >= known:
            raise UserError(
                f"{key}: the tokenizer of {metadata.source.checkpoint} gives {highest + 1} token types, but "
                f"the model has {known}. Save the model's own tokenizer with it."
            )


def check_same_windows(student: ModelMetadata, teacher: ModelMetadata) -> None:
    """Raises `UserError` unless both models tokenise alike, as a head that reads every token needs."""
    if student.tokenization != teacher.tokenization:
        raise UserError(
            "student.checkpoint: a teacher gives its logits for its own tokens, but "
            f"{teacher.source.checkpoint} "
            f"and {student.source.checkpoint} have different tokenizers. Choose a student with the "
            "teacher's tokenizer, such as student=from_teacher."
        )


def unsuited_terms(
    terms: Mapping[str, Term],
    optional: Collection[str],
    student: ModelMetadata,
    teacher: ModelMetadata | None,
) -> dict[str, str]:
    """Returns a note for each optional term that cannot work on these models. Any other is refused."""
    notes = {}
    for name, term in terms.items():
        try:
            _check_pairing(name, term, student, teacher)
        except UserError as error:
            if name not in optional:
                raise
            notes[name] = f"{str(error).partition('. ')[0]}. The method goes on without it."
    return notes


def unsuited_to_logits(
    config: Config, needs: Mapping[str, Needs], step_needs_teacher: bool
) -> dict[str, str]:
    """Returns a note for each optional term that needs more than a table or an ensemble gives: logits.

    Any other such term is refused.
    """
    if config.teacher.from_table:
        lack, whose, remedy = "teacher=table has only its answers", "the", ""
    else:
        lack, whose = "several teachers in teacher.run give only the mean of their logits", "one"
        remedy = " Or name one run."
    if config.student_is_cut_from_teacher or step_needs_teacher:
        what = f"method={config.method.name}" if step_needs_teacher else "student=from_teacher"
        raise UserError(
            f"{what} needs {whose} teacher's weights, but {lack}. "
            f"Use a student.checkpoint, and a method such as kd.{remedy}"
        )
    notes = {}
    for name, need in needs.items():
        if need.teacher and (need.layers is not None or need.teacher_head):
            cause = f"terms.{name} reads the teacher's layers, but {lack}"
            if name not in config.method.optional:
                raise UserError(f"{cause}. Choose a method such as kd, or {_switch_off(name)}.{remedy}")
            notes[name] = f"{cause}. The method goes on without it."
    return notes


def _check_pairing(name: str, term: Term, student: ModelMetadata, teacher: ModelMetadata | None) -> None:
    needs = term.needs
    teacher = teacher if needs.teacher else None
    _check_layers(name, needs, student, teacher)
    remedy = f"Choose another model, or {_switch_off(name)}."
    if needs.attention:
        student.require_family(f"terms.{name}", remedy)
    if teacher is None:
        return
    if needs.attention or needs.teacher_head:
        teacher.require_family(f"terms.{name}", remedy)
    if needs.shared_tokenizer and student.tokenization != teacher.tokenization:
        raise UserError(
            f"terms.{name} compares the models token by token, but {teacher.source.checkpoint} and "
            f"{student.source.checkpoint} have different tokenizers. Choose a student with the "
            "teacher's tokenizer, such as student=from_teacher, or a method such as kd."
        )
    if needs.equal_heads and student.shape.heads != teacher.shape.heads:
        raise UserError(
            f"terms.{name} compares attention head by head, but the student has {student.shape.heads} heads "
            f"and the teacher {teacher.shape.heads}. Choose a student with {teacher.shape.heads}, such as "
            "student=from_teacher, or method=minilm_v2, which takes any."
        )
    with about(f"terms.{name}"):
        term.check(student.shape, teacher.shape)


def _check_layers(name: str, needs: Needs, student: ModelMetadata, teacher: ModelMetadata | None) -> None:
    with about(f"terms.{name}.layers"):
        layers = layers_of(needs, student.shape, teacher.shape if teacher else None)
    if needs.layers is not None and len(layers.student) < needs.min_layers:
        raise UserError(
            f"terms.{name} needs {needs.min_layers} aligned layers, but has only {layers}. "
            f"Use a deeper student or another layer map, or {_switch_off(name)}."
        )
    if needs.max_layers is not None and len(layers.student) > needs.max_layers:
        raise UserError(
            f"terms.{name}.layers gives {layers}, but the term takes {counted(needs.max_layers, 'pair')} "
            "at most. Choose a map such as last."
        )
    if needs.attention and (not layers.student or 0 in (*layers.student, *layers.teacher)):
        raise UserError(
            f"terms.{name}.layers gives {str(layers) or 'no layers'}, but only blocks have attention, and "
            "layer 0 is the embedding output. Choose a map such as uniform."
        )


def _term_spec(name: str, term: TermConfig, point: Point) -> TermSpec:
    if name in (*STEP_VALUES, "step"):
        raise UserError(f"terms.{name}: a run's records use that name already. Give the term another.")
    target = term.target or BUILT_IN.get(name)
    if target is None:
        longer = [known for known in BUILT_IN if name in known.split("_")]
        hint = f" Did you mean {' or '.join(longer)}?" if longer else did_you_mean(name, BUILT_IN)
        hint = hint or f" The built-in terms are {', '.join(BUILT_IN)}."
        raise UserError(
            f"terms.{name}: there is no such term.{hint} For your own, set terms.{name}._target_."
        )
    with about(f"terms.{name}._target_"):
        component = locate(BUILT_IN.get(target, target), Term)
        options_schema(component)
    options = _options(component, term.options, point, "terms", name)
    return TermSpec(
        target=BUILT_IN.get(target, target), weight=term.weight, options=options, phase=term.phase
    )


def _options(component: type, given: dict[str, Any], point: Point, *inside: str) -> dict[str, Any]:
    options = validate(options_schema(component), given, point, inside)
    return options.model_dump(mode="json", exclude_defaults=True)


def _switch_off(name: str) -> str:
    return f"switch the term off with terms.{name}.enabled=false"
