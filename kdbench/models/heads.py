"""A model's head: which parameters it is, and how its outputs match a task's classes or scores."""

import re
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from kdbench.errors import FINE_TUNE_IT, UserError
from kdbench.escaping import override
from kdbench.features import HeadSpec
from kdbench.models.metadata import ModelMetadata

# Where sentence-transformers records what follows a cross-encoder's logit: from version 4, and before it.
_SETTINGS, _ACTIVATION, _OLD_ACTIVATION = (
    "sentence_transformers",
    "activation_fn",
    "sbert_ce_default_activation_function",
)


def head_parameters(model: PreTrainedModel) -> dict[str, nn.Parameter]:
    """Returns the parameters outside the base model, by name."""
    body = {id(parameter) for parameter in model.base_model.parameters()}
    return {name: parameter for name, parameter in model.named_parameters() if id(parameter) not in body}


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """Returns the linear layer that gives the logits. Some heads, such as GPT-2's, have no bias in it."""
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
    """Returns the layer that a forward pass calls last.

    That is needed for a head with as many outputs as it is wide, or with layers after a sigmoid.
    """
    called: list[nn.Linear] = []
    modes = {module: module.training for module in model.modules()}
    with ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda module, *_: called.append(module)))
        model.eval()(input_ids=torch.arange(4, device=model.device).unsqueeze(0))
    for module, training in modes.items():
        module.training = training
    return called[-1]


def reorder_outputs(model: PreTrainedModel, order: tuple[int, ...]) -> None:
    """Makes the head's output `order[i]` its output i."""
    for parameter in output_layer(model).parameters():
        parameter.data = parameter.data[list(order)]


def start_new_head(model: PreTrainedModel, bias: Tensor) -> None:
    """Gives the output layer this bias [C], if it has one that is still all 0, as a new head's is."""
    if (own := output_layer(model).bias) is not None and not own.any():
        own.data.copy_(bias)


def split_logit(model: PreTrainedModel) -> None:
    """Turns the one logit z into two, -z/2 and z/2, whose softmax is 1 - sigmoid(z) and sigmoid(z)."""
    layer = output_layer(model)
    for parameter in layer.parameters():
        parameter.data = torch.cat([-parameter.data, parameter.data]) / 2
    layer.out_features = 2


def append_sigmoid(model: PreTrainedModel, low: float, high: float) -> None:
    """Makes the one logit z a score, low + (high - low) sigmoid(z). Transformers could not load that head."""
    layer = output_layer(model)
    stretch = nn.Linear(1, 1, device="meta")  # which draws no random number
    stretch.weight = nn.Parameter(torch.tensor([[high - low]], dtype=torch.float32))
    stretch.bias = nn.Parameter(torch.tensor([low], dtype=torch.float32))
    name = next(name for name, module in model.named_modules() if module is layer)
    model.set_submodule(name, nn.Sequential(layer, nn.Sigmoid(), stretch).train(layer.training))


def approximate_sigmoid(model: PreTrainedModel, low: float, high: float) -> None:
    """Folds the tangent at 0 of `append_sigmoid`'s curve into the stock head, for a student to start from."""
    layer = output_layer(model)
    for parameter in layer.parameters():
        parameter.data *= (high - low) / 4
    if layer.bias is not None:
        layer.bias.data += (low + high) / 2


def has_sigmoid(config: PreTrainedConfig) -> bool:
    """Whether the config says that each output is read through a sigmoid."""
    if config.problem_type:  # the latest training set it, while an activation may be inherited
        return config.problem_type == "multi_label_classification"
    activation = (getattr(config, _SETTINGS, None) or {}).get(_ACTIVATION)
    return str(activation or getattr(config, _OLD_ACTIVATION, None)).endswith(".Sigmoid")


def forget_sigmoid(config: PreTrainedConfig) -> None:
    """Drops the sigmoid from the config, so that sentence-transformers reads the logits as they are."""
    if _ACTIVATION in (getattr(config, _SETTINGS, None) or {}):
        getattr(config, _SETTINGS)[_ACTIVATION] = "torch.nn.modules.linear.Identity"
    if getattr(config, _OLD_ACTIVATION, None):
        setattr(config, _OLD_ACTIVATION, "torch.nn.modules.linear.Identity")


def untrained_head(checkpoint: str, evidence: str) -> UserError:
    """Returns the error for a ready teacher that has no trained head."""
    return UserError(
        f"teacher.checkpoint: {checkpoint} has no trained head for this task ({evidence}). {FINE_TUNE_IT}"
    )


def output_order(
    metadata: ModelMetadata, classes: tuple[str, ...] | None, given: tuple[str, ...] | None
) -> tuple[int, ...]:
    """Returns which of the head's outputs each of the task's classes is. `given` is `teacher.labels`.

    One logit counts as two outputs, as `split_logit` makes them.
    """
    config, name = metadata.config, metadata.source.checkpoint
    outputs = _output_names(config)
    if len(outputs) > 1 and has_sigmoid(config):
        raise UserError(
            f"teacher.checkpoint: {name} is a multi-label model. Each of its outputs "
            f"({', '.join(outputs[:10])}) is a separate yes or no, while a row of the task has one label. "
            f"Set task.kind=multilabel for a table with several. Or: {FINE_TUNE_IT}"
        )
    if len(outputs) == 1 and classes and len(classes) == 2:
        if config.problem_type == "regression":
            raise UserError(
                f"teacher.checkpoint: {name} was trained to give a score, not the odds of a class, but the "
                f"task has 2 classes ({', '.join(classes)}). {FINE_TUNE_IT}"
            )
        outputs = _sides_of_logit(given[0] if given else outputs[0], classes)
        if given and len(given) == 1 and _plain(given[0]) == _plain(outputs[1]):
            given = outputs
    if len(outputs) != len(classes or ["score"]):
        wanted = f"{len(classes)} classes ({', '.join(classes)})" if classes else "one score"
        raise UserError(
            f"teacher.checkpoint: {name} has {len(outputs)} output{'s' * (len(outputs) > 1)} "
            f"({', '.join(outputs[:10])}), but the task has {wanted}. {FINE_TUNE_IT}"
        )
    if classes is None:
        if given and len(given) > 1:
            raise UserError("teacher.labels names classes, but the task has scores. Set teacher.labels=null.")
        return (0,)
    return _named_order(name, outputs, classes, given)


def list_order(metadata: ModelMetadata, head: HeadSpec, given: tuple[str, ...] | None) -> tuple[int, ...]:
    """Returns which of the outputs each of a task's tags, or of its several labels, is."""
    config, name, classes = metadata.config, metadata.source.checkpoint, head.output_names
    outputs = _output_names(config)
    if head.problem_type and config.problem_type not in (None, head.problem_type):
        raise UserError(
            f"teacher.checkpoint: {name} was trained for {str(config.problem_type).replace('_', ' ')}, but "
            f"each of the task's labels is a separate yes or no. {FINE_TUNE_IT}"
        )
    if len(outputs) != len(classes):
        raise UserError(
            f"teacher.checkpoint: {name} has {len(outputs)} outputs ({', '.join(outputs[:10])}), but the "
            "task "
            f"has {len(classes)} ({', '.join(classes[:10])}). {FINE_TUNE_IT}"
        )
    return _named_order(name, outputs, classes, given)


def _named_order(
    name: str, outputs: tuple[str, ...], classes: tuple[str, ...], given: tuple[str, ...] | None
) -> tuple[int, ...]:
    if order := _match(given or outputs, classes):
        return order
    example = override("teacher.labels", classes)
    if given:
        raise UserError(
            f"teacher.labels names {', '.join(given)}, but must name each of the task's classes once: "
            f"{example}."
        )
    raise UserError(
        f"teacher.checkpoint: the classes of {name} are {', '.join(outputs)}, but the task's are "
        f"{', '.join(classes)}. If they are the same classes, name them in the order of its outputs, "
        f"such as {example}. Otherwise name a teacher for this task."
    )


def own_classes(config: PreTrainedConfig) -> tuple[str, ...] | None:
    """Returns the classes that a trained head names, or None if it gives a score.

    One output behind a sigmoid is the second of two classes.
    """
    outputs = _output_names(config)
    if len(outputs) > 1:
        return outputs
    return (f"not {outputs[0]}", outputs[0]) if has_sigmoid(config) else None


def order_by_name(config: PreTrainedConfig, classes: tuple[str, ...] | None) -> tuple[int, ...] | None:
    """Returns which output each class is, or None unless the config names the task's classes.

    Unlike `output_order`, it takes a model that need not have a head.
    """
    return _match(_output_names(config), classes) if classes else None


def _sides_of_logit(name: str, classes: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the class of a low logit, then that of a high one.

    The high one is the class that the logit is named for, or else the second. A class such as
    `not_entailment` or `unrelated`, which negates the other, is the low one.
    """
    first, second = map(_plain, classes)
    negates = re.fullmatch(rf"(not|non|no|un|in|ir)_?{re.escape(first)}", second)
    return classes[::-1] if _plain(name) == first or (negates and _plain(name) != second) else classes


def require_saved_with(metadata: ModelMetadata, head: HeadSpec) -> None:
    """Raises UserError if the config says that the model was saved with another sort of head."""
    saved_as, ending = metadata.config.architectures or [], head.auto_class.removeprefix("AutoModel")
    if saved_as and not any(kind.endswith(ending) for kind in saved_as):
        raise untrained_head(metadata.source.checkpoint, f"it was saved as {saved_as[0]}")


def _output_names(config: PreTrainedConfig) -> tuple[str, ...]:
    names = {int(index): str(name) for index, name in (config.id2label or {}).items()}
    return tuple(names[index] for index in sorted(names))


def _match(names: tuple[str, ...], classes: tuple[str, ...]) -> tuple[int, ...] | None:
    """Returns each class's index in `names`, or None if they are not the same names.

    It tries the exact names first, since two classes may differ in nothing but their case.
    """
    for found, wanted in ((names, classes), (tuple(map(_plain, names)), tuple(map(_plain, classes)))):
        if sorted(found) == sorted(wanted) and len(set(wanted)) == len(wanted):
            return tuple(found.index(name) for name in wanted)
    return None


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
