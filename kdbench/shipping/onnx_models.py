"""A student as an ONNX graph, in fp32 or int8, and ONNX Runtime's logits."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from kdbench.errors import UserError, first_line
from kdbench.features import HeadSpec, Tokens
from kdbench.models.families import takes_token_types
from kdbench.tasks.metrics import Array


def require_onnx() -> None:
    """Raises UserError unless the ONNX packages are installed."""
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if find_spec(name) is None]:
        raise UserError(
            f"--onnx and --int8 need more packages. Install them: pip install {' '.join(missing)}"
        )


def model_inputs(tokens: Tokens) -> dict[str, Tensor]:
    """Returns a model's inputs under the tokenizer's names, so that its output can be fed as it is."""
    types = {} if tokens.token_type_ids is None else {"token_type_ids": tokens.token_type_ids}
    return {"input_ids": tokens.input_ids, "attention_mask": tokens.attention_mask.long(), **types}


class _Logits(nn.Module):
    def __init__(self, model: PreTrainedModel, outputs: list[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Any:
        types = {"token_type_ids": token_type_ids} if takes_token_types(self.model.config) else {}
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, **types)
        return tuple(output[name] for name in self.outputs)


def write_onnx(model: PreTrainedModel, has_types: bool, head: HeadSpec, path: Path) -> None:
    """Exports the model as an ONNX graph for any batch size and any length."""
    # With a pad in it, lest the trace take the path that ignores the mask.
    mask = torch.arange(7) < torch.tensor([[7], [5], [4]])
    ids = torch.where(mask, model.config.vocab_size - 2, model.config.pad_token_id or 0)
    inputs = model_inputs(Tokens(ids, torch.zeros_like(ids) if has_types else None, mask))
    outputs = list(head.logit_names)
    try:
        with _quiet():
            torch.onnx.export(
                _Logits(model, outputs).eval(),
                (),
                path,
                kwargs=inputs,
                output_names=outputs,
                dynamic_shapes={name: {0: "batch", 1: "tokens"} for name in inputs},
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(
            f"--onnx: PyTorch cannot export a {model.config.model_type} model ({cause})."
        ) from error
    _drop_annotations(path)


def write_int8(source: Path, path: Path) -> None:
    """Quantises the graph at `source`.

    Weights are stored in 8 bits, and activations are quantised as they come.
    """
    with _quiet(), _search_path_restored(), TemporaryDirectory(dir=path.parent) as folder:
        from onnxruntime import quantization

        prepared = Path(folder) / "prepared.onnx"
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        # 7 bits of range, since 8 overflow on x86 processors without VNNI.
        quantization.quantize_dynamic(prepared, path, per_channel=True, reduce_range=True)


class OnnxModel:
    """An ONNX graph that ONNX Runtime runs on the CPU."""

    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Spinning threads would slow the models that are timed next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]

    def __call__(self, tokens: Tokens) -> Array:
        """Returns the logits, as `training.evaluation.predict` lays them out."""
        inputs = model_inputs(tokens)  # an older run's tokenizer may add types that the model never read
        outputs = self._session.run(None, {name: inputs[name].numpy() for name in self._inputs})
        return np.asarray(
            outputs[0] if len(outputs) == 1 else np.stack(outputs, -1)[tokens.attention_mask.numpy()]
        )


def _drop_annotations(path: Path) -> None:
    """Removes the exporter's annotations from a graph.

    Its stack traces name this machine's folders, and its shapes trip the quantiser.
    """
    import onnx

    model = onnx.load(path)
    del model.graph.value_info[:]
    for element in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        del element.metadata_props[:]
    onnx.save(model, path)


@contextmanager
def _search_path_restored() -> Iterator[None]:
    """Restores `sys.path`. ONNX Runtime adds a folder whose modules, such as `metrics`, hide a user's."""
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences warnings.

    The exporter and the quantiser warn at length of things that do not concern the user.
    """
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
