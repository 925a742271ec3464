"""Finds the class that a term's config names, and checks its options."""

import inspect
import pkgutil
from functools import cache
from typing import Any, cast, get_type_hints

from pydantic import BaseModel, ConfigDict, create_model

from kdbench.errors import UserError, first_line
from kdbench.schema import Schema
from kdbench.terms import base
from kdbench.terms.source import first_release_digest, source_digest
from kdbench.terms.user_modules import keeping_sources
from kdbench.terms.versions import is_built_in

# A term under one of these names needs no `_target_`.
BUILT_IN = {
    "task": "kdbench.terms.task.TaskLoss",
    "soft": "kdbench.terms.soft.SoftTarget",
    "word_pair": "kdbench.terms.ckd.WordPair",
    "word_angle": "kdbench.terms.ckd.WordAngle",
    "layer_pair": "kdbench.terms.ckd.LayerPair",
    "layer_angle": "kdbench.terms.ckd.LayerAngle",
    "logit_mse": "kdbench.terms.soft.LogitMse",
    "intra_cka": "kdbench.terms.fsd.IntraCka",
    "local_cka": "kdbench.terms.fsd.LocalCka",
    "global_structure": "kdbench.terms.fsd.GlobalStructure",
    "token_correlation": "kdbench.terms.fcd.TokenCorrelation",
    "sample_correlation": "kdbench.terms.fcd.SampleCorrelation",
    "one_to_one": "kdbench.terms.one_to_one.OneToOne",
    "intra_class_knn": "kdbench.terms.knn.IntraClassKnn",
    "mse": "kdbench.terms.matching.HiddenMse",
    "cosine": "kdbench.terms.matching.HiddenCosine",
    "kept_states": "kdbench.terms.kept_states.KeptStates",
    "pkd": "kdbench.terms.matching.Patient",
    "teacher_head": "kdbench.terms.matching.TeacherHead",
    "rkd_distance": "kdbench.terms.rkd.RkdDistance",
    "rkd_angle": "kdbench.terms.rkd.RkdAngle",
    "attention_kl": "kdbench.terms.attention.AttentionKl",
    "attention_mse": "kdbench.terms.attention.AttentionMse",
    "query_relation": "kdbench.terms.attention.QueryRelation",
    "key_relation": "kdbench.terms.attention.KeyRelation",
    "value_relation": "kdbench.terms.attention.ValueRelation",
    "rd_intra_euclidean": "kdbench.terms.relation_difference.IntraEuclidean",
    "rd_intra_cosine": "kdbench.terms.relation_difference.IntraCosine",
    "rd_inter_euclidean": "kdbench.terms.relation_difference.InterEuclidean",
    "rd_inter_cosine": "kdbench.terms.relation_difference.InterCosine",
}


class ComponentSpec(Schema):
    """The class of a term or a step with its options, as planned."""

    target: str
    options: dict[str, Any]  # only those that differ from the constructor's defaults

    def instantiate(self) -> object:
        component = locate(self.target)
        options = options_schema(component).model_validate(self.options)
        return component(**{name: value for name, value in options if name in self.options})

    def identity(self) -> dict[str, Any]:
        """Names the class without its module, so that moving a file keeps a run's id."""
        return {"class": locate(self.target).__name__} | self.model_dump(
            exclude={"target"}, exclude_defaults=True
        )

    def source_digest(self) -> str:
        return source_digest(locate(self.target))

    def first_release_digest(self) -> str:
        return first_release_digest(locate(self.target))


class TermSpec(ComponentSpec):
    """A term as planned, with its weight and its phase."""

    weight: float
    phase: str | None = None  # None is the main phase
    gradient_share: float | None = None  # of the task loss's. The run then measures `weight`, which is 1 here
    module: str | None = None  # set only where another class of this name has the plain id
    weight_schedule: dict[str, Any] | None = None  # its `_target_` and its options
    parameter_lr: float | None = None  # None: the phase's
    save_parameters: bool = False

    def build(self) -> base.Term:
        return cast(base.Term, self.instantiate())


def is_foreign(term: base.Term) -> bool:
    """Whether the term's class is a user's, and not one of kdbench's."""
    return not is_built_in(type(term))


def summary_identity(term: base.Term, options: dict[str, Any]) -> tuple[Any, ...]:
    """Returns a key that is equal for two terms whose summaries of the same features are equal."""
    kind: type = type(term)
    owner = next(parent for parent in kind.__mro__ if "summarize" in vars(parent))
    # A user's subclass may change what an inherited `summarize` calls.
    is_known = owner in (kind, base.Term) or not is_foreign(term)
    if is_known and "summary_settings" in vars(owner):
        return owner.__module__, owner.__qualname__, source_digest(owner), owner.summary_settings(term)  # type: ignore[attr-defined]
    return kind.__module__, kind.__qualname__, source_digest(kind), options


def locate(target: str, kind: type = object) -> type:
    """Returns the subclass of `kind` that `target` names. Raises UserError if there is none."""
    try:
        found = _resolve_built_in(target) if target.startswith("kdbench.") else _resolve_users(target)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(
            f"cannot import {target}: {first_line(error)}. Give it as module.Class, with the module "
            "installed, in the working folder, or in the folder given to --config-dir."
        ) from error
    if not (isinstance(found, type) and issubclass(found, kind)):
        raise UserError(f"{target} is not a subclass of kdbench.{kind.__name__}.")
    if not is_built_in(found):
        source_digest(found)  # reads the modules that it will import later, before they can be edited
    return found


_resolve_built_in = cache(pkgutil.resolve_name)  # a large grid asks a million times


def _resolve_users(target: str) -> Any:
    with keeping_sources(target):
        return pkgutil.resolve_name(target)


@cache
def options_schema(component: type) -> type[BaseModel]:
    """Returns a validator for a constructor's arguments, made from its annotations."""
    constructor = inspect.getattr_static(component, "__init__")
    hints = get_type_hints(constructor, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, Any), ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in list(inspect.signature(constructor).parameters.items())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    return create_model(component.__name__, __config__=ConfigDict(extra="forbid"), **fields)
