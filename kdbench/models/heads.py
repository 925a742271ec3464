"""Checks that a ready teacher's head was trained, and matches its outputs to the task's classes."""

import re
from contextlib import ExitStack
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from kdbench.errors import UserError, first_line
from kdbench.models.blueprint import Blueprint

_FINE_TUNE_IT = "Set teacher.finetune=true to train it on the task, or name a fine-tuned teacher.checkpoint."


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """The linear layer that gives the logits. Some heads, such as GPT-2's, have no bias in it."""
    body = set(model.base_model.modules())
    layers = [
        module
        for module in model.modules()
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels
    ]
    layers = [layer for layer in layers if layer not in body] or layers
    if not layers:
        raise UserError(f"the head of a {model.config.model_type} model does not end in a linear layer.")
    return layers[0] if len(layers) == 1 else _last_to_run(model, layers)


def _last_to_run(model: PreTrainedModel, layers: list[nn.Linear]) -> nn.Linear:
    """For a head with as many outputs as it is wide."""
    called: list[nn.Linear] = []
    modes = {module: module.training for module in model.modules()}
    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda module, *_: called.append(module)))
        model.eval()(input_ids=torch.arange(4, device=model.device).unsqueeze(0))
    for module, training in modes.items():
        module.training = training
    return called[-1]


def untrained_head(checkpoint: str, evidence: str) -> UserError:
    return UserError(
        f"teacher.checkpoint: {checkpoint} has no trained head for this task ({evidence}). {_FINE_TUNE_IT}"
    )


def check_span_head(blueprint: Blueprint) -> None:
    _require_saved_as(blueprint, "ForQuestionAnswering")


def output_order(
    blueprint: Blueprint, classes: tuple[str, ...] | None, given: tuple[str, ...] | None
) -> tuple[int, ...]:
    """For each of the task's classes, which of the head's outputs it is. `given` is `teacher.labels`."""
    config, name = blueprint.config, blueprint.source.checkpoint
    _require_saved_as(blueprint, "ForSequenceClassification")
    names = given or _output_names(config)
    if config.num_labels != len(classes or ["score"]):
        wanted = f"{len(classes)} classes ({', '.join(classes)})" if classes else "one score"
        raise UserError(
            f"teacher.checkpoint: {name} has {config.num_labels} outputs "
            f"({', '.join(_output_names(config)[:10])}), but the task has {wanted}. {_FINE_TUNE_IT}"
        )
    if classes is None:
        return (0,)
    if order := _match(names, classes):
        return order
    example = f"teacher.labels=[{','.join(classes)}]"
    if given:
        raise UserError(f"teacher.labels={list(given)} must name each of the task's classes once: {example}.")
    raise UserError(
        f"teacher.checkpoint: the classes of {name} are {', '.join(names)}, but the task's are "
        f"{', '.join(classes)}. If they are the same classes, name them in the order of its outputs, "
        f"such as {example}. Otherwise name a teacher for this task."
    )


def order_by_name(config: PreTrainedConfig, classes: tuple[str, ...] | None) -> tuple[int, ...] | None:
    """As `output_order`, for a model that need not have a head: None unless its classes are the task's."""
    return _match(_output_names(config), classes) if classes else None


def check_head_weights(folder: Path, checkpoint: str) -> None:
    """Refuses a pre-trained body that was saved with a fresh head. Reads only a few bias vectors."""
    trained: dict[str, bool] = {}
    for path in folder.glob("model*.safetensors"):
        try:
            with safe_open(path, "pt") as file:
                biases = [name for name in list(file.keys()) if name.endswith(".bias")]
                trained |= {name: bool(file.get_tensor(name).any()) for name in biases}
        except SafetensorError as error:
            raise UserError(
                f"teacher.checkpoint: {path} is damaged ({first_line(error)}). Save it again."
            ) from error
    head = [moved for name, moved in trained.items() if "classifier" in name.partition(".")[0]]
    # Biases start at exactly zero, and one step of training moves them.
    if head and not any(head) and any(trained.values()):
        raise untrained_head(checkpoint, "its classifier's biases are all still zero")


def _require_saved_as(blueprint: Blueprint, ending: str) -> None:
    saved_as = blueprint.config.architectures or []
    if saved_as and not any(kind.endswith(ending) for kind in saved_as):
        raise untrained_head(blueprint.source.checkpoint, f"it was saved as {saved_as[0]}")


def _output_names(config: PreTrainedConfig) -> tuple[str, ...]:
    names = {int(index): str(name) for index, name in (config.id2label or {}).items()}
    return tuple(names[index] for index in sorted(names))


def _match(names: tuple[str, ...], classes: tuple[str, ...]) -> tuple[int, ...] | None:
    theirs, ours = (
        [re.sub(r"[\s_-]+", "_", name.strip().lower()) for name in side] for side in (names, classes)
    )
    return tuple(theirs.index(name) for name in ours) if sorted(theirs) == sorted(ours) else None
