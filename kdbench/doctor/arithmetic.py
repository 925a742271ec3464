"""Compares a device's losses and gradients with the CPU's, on every path that a step can take."""

import copy
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from transformers import BertConfig, BertForSequenceClassification

from kdbench import losses
from kdbench.doctor.findings import Failed, Finding, examine
from kdbench.features import Tokens
from kdbench.models.feature_model import FeatureModel
from kdbench.training.backend.devices import AUTOCAST, reseed
from kdbench.training.backend.matmul import reset_matmul_precision
from kdbench.training.settings import Hardware, Precision

# Of the reference's norm: several times what rounding gives, and far below what a wrong mask does.
_TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "tf32": 2e-2, "bf16": 8e-2, "fp16": 2e-2}
_LENGTHS = (3, 21, 7, 40, 9, 9, 2, 14)
_WIDTH, _HEADS = 128, 2  # heads as wide as BERT's, so that a GPU chooses the kernels that it will for BERT
_LOSS_SCALE = 256  # as in training, so that small gradients survive fp16
_CPU = torch.device("cpu")

Values = tuple[Tensor, Tensor]  # a loss, and all its gradients as one vector


@dataclass(frozen=True)
class Path:
    """A way to run a batch, with the override that avoids it."""

    name: str
    remedy: str
    pack: bool = True
    varlen: bool = False
    compile: bool = False


_PATHS = (
    Path("padded", "Try another PyTorch build or driver, or use hardware.device=cpu.", pack=False),
    Path("packed", "Use speed.pack=false."),
    Path("packed, varlen", "Use speed.attention=masked.", varlen=True),
)
_COMPILED = Path("compiled", "Use speed.compile=false.", compile=True)


def check_arithmetic(device: torch.device, hardware: Hardware, compiles: bool) -> Iterator[Finding]:
    """Yields a finding for each precision and path, against fp64 on the CPU, and one for the losses.

    `compiles` adds the compiled path, which takes a minute, in the sweep's precision only.
    """
    model, tokens = _model(), _tokens()
    reference = _loss_and_gradient(FeatureModel(copy.deepcopy(model).double(), pack=False), tokens)
    try:
        for precision in _TOLERANCES:
            if precision == "tf32" and device.type != "cuda":
                continue  # it is fp32 there
            reset_matmul_precision(device, hardware.model_copy(update={"precision": precision}))
            for path in (*_PATHS, *[_COMPILED] * (compiles and precision == hardware.precision)):
                build = partial(_feature_model, model, device, precision, path)
                others = "" if precision == "fp32" else f" Or avoid hardware.precision={precision}."
                test = partial(_compare_path, build, tokens, reference, _TOLERANCES[precision])
                yield examine(f"{precision}, {path.name}", test, path.remedy + others)
        reset_matmul_precision(device, hardware.model_copy(update={"precision": "fp32"}))
        yield examine("the papers' losses", partial(_compare_losses, device), _PATHS[0].remedy)
    finally:
        reset_matmul_precision(device, hardware)


def _compare_path(
    build: Callable[[], FeatureModel], tokens: Tokens, reference: Values, tolerance: float
) -> str:
    model = build()
    with warnings.catch_warnings(action="ignore"):  # of paths that the sweep may never take
        found = _errors(_loss_and_gradient(model, tokens), reference, tolerance)
        gap = _dropout_gap(model, tokens)
    if not gap <= tolerance:
        raise Failed(f"attention drops other elements backwards than forwards (off by {gap:.0e})")
    return found


def _errors(values: Values, reference: Values, tolerance: float) -> str:
    """Describes the relative errors of the loss and the gradients. Raises `Failed` above `tolerance`."""
    loss, gradient = (
        float((value - exact).norm() / exact.norm()) for value, exact in zip(values, reference, strict=True)
    )
    found = f"loss off by {loss:.0e}, gradients by {gradient:.0e}"
    if not (loss <= tolerance and gradient <= tolerance):  # so that NaN fails too
        raise Failed(f"{found}, where rounding explains {tolerance:.0e}")
    return found


def _loss_and_gradient(model: FeatureModel, tokens: Tokens) -> Values:
    """Returns a loss on the logits, hidden states and attention, with its gradient, in training mode."""
    activations = model.train()(tokens, output_hidden_states=True, attention={1})
    features, first = activations.features((1, 2)), activations.features((1,), attention=True)
    labels = (torch.arange(len(_LENGTHS)) % 2).to(model.device)
    loss = functional.cross_entropy(features.logits, labels) + features.hidden.sin().square().mean()
    loss = loss + (first.query * first.key).square().mean()
    # A method on logits alone takes a shorter way through the last block.
    loss = loss + functional.cross_entropy(model(tokens).features().logits, labels)
    gradients = torch.autograd.grad(_LOSS_SCALE * loss, list(model.parameters()))
    return _on_cpu(loss), torch.cat([_on_cpu(gradient).flatten() for gradient in gradients]) / _LOSS_SCALE


def _dropout_gap(model: FeatureModel, tokens: Tokens) -> float:
    """Returns how far attention's backward pass is from dropping what its forward pass dropped.

    Attention's output O is linear in the values V, so <O, O> equals <V, its gradient from O>. That holds
    whatever was dropped, but only if both directions drop the same.
    """
    attention, seen = model.blocks[0].get_submodule("attention"), []
    attention.get_submodule("self.dropout").p = 0.5  # type: ignore[assignment]
    with (
        attention.get_submodule("self.value").register_forward_hook(lambda *call: seen.append(call[2])),
        attention.get_submodule("output").register_forward_pre_hook(lambda *call: seen.append(call[1][0])),
    ):
        model.train()(tokens, output_hidden_states=True, attention={1})
    values, output = seen
    (gradient,) = torch.autograd.grad(output, values, output.detach())
    return abs(float((_on_cpu(values) * _on_cpu(gradient)).sum() / _on_cpu(output).square().sum()) - 1)


def _compare_losses(device: torch.device) -> str:
    mask = _tokens().attention_mask
    generator = torch.Generator().manual_seed(0)
    hidden_states = torch.randn(
        2, len(mask), 3, mask.shape[1], 32, generator=generator
    )  # two of [B, L, N, D]

    def on(target: torch.device, dtype: torch.dtype, name: str) -> Values:
        student, teacher = hidden_states.to(target, dtype)
        student.requires_grad_()
        layer = slice(None) if name.endswith(("pair", "angle", "correlation")) else -1
        labels = [(torch.arange(len(mask)) % 2).to(target)] if name == "intra_class_knn" else []
        loss = getattr(losses, name)(student[:, layer], teacher[:, layer], *labels, mask.to(target))
        return _on_cpu(loss), _on_cpu(torch.autograd.grad(loss, student)[0]).flatten()

    names = "word_pair word_angle layer_pair layer_angle token_correlation sample_correlation"
    for name in (*names.split(), "intra_cka", "local_cka", "one_to_one", "intra_class_knn"):
        try:
            _errors(on(device, torch.float32, name), on(_CPU, torch.float64, name), _TOLERANCES["fp32"])
        except Failed as found:
            raise Failed(f"{name}: {found}") from found
    return "values and gradients agree"


def _feature_model(
    model: BertForSequenceClassification, device: torch.device, precision: Precision, path: Path
) -> FeatureModel:
    wrapped = FeatureModel(copy.deepcopy(model), path.pack, AUTOCAST[precision], path.varlen).to(device)
    if path.compile:
        wrapped.compile_blocks()
    reseed(device, "doctor")
    return wrapped


def _model() -> BertForSequenceClassification:
    """Returns a tiny BERT, with weights large enough for attention to the wrong tokens to show."""
    config = BertConfig(
        vocab_size=64,
        hidden_size=_WIDTH,
        num_hidden_layers=2,
        num_attention_heads=_HEADS,
        intermediate_size=2 * _WIDTH,
        max_position_embeddings=max(_LENGTHS),
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        initializer_range=0.1,
    )
    reseed(_CPU, "doctor")
    return BertForSequenceClassification(config)


def _tokens() -> Tokens:
    mask = torch.arange(max(_LENGTHS)) < torch.tensor(_LENGTHS).unsqueeze(1)
    ids = torch.randint(1, 64, mask.shape, generator=torch.Generator().manual_seed(0))
    return Tokens(ids * mask, None, mask)


def _on_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().cpu().double()
