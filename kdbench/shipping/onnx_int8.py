"""Quantises an ONNX graph to 8 bits, such that a few large columns do not ruin the others."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from kdbench.features import Tokens
from kdbench.shipping.onnx_encoder import PRODUCER
from kdbench.shipping.onnx_models import OnnxModel, quiet
from kdbench.tasks.metrics import Array

_NARROWEST_COLUMN = 0.1  # of the median range: a unit that the probes never woke may wake on real text


def write_int8(source: Path, path: Path, probes: list[Tokens]) -> None:
    """Quantises the graph at `source`. `probes` are single rows, which show the columns' ranges.

    Weights are stored in 8 bits, and activations are quantised as they come.
    """
    with quiet(), _search_path_restored(), TemporaryDirectory(dir=path.parent) as folder:
        from onnxruntime import quantization

        model, prepared = onnx.load(source), Path(folder) / "prepared.onnx"
        if model.producer_name != PRODUCER:  # a traced graph has constants to fold
            quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
            model = onnx.load(prepared)
        graph = _Graph(model)
        graph.quantize_tables()
        graph.smooth(probes)
        onnx.save(model, prepared)
        # 7 bits of range, since 8 overflow on x86 processors without VNNI.
        quantization.quantize_dynamic(
            prepared, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )


class _Graph:
    """A graph whose nodes and weights are changed in place."""

    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.weights = {weight.name: weight for weight in model.graph.initializer}

    def quantize_tables(self) -> None:
        """Stores each embedding table in 8 bits, with a scale for each column.

        ONNX Runtime's quantiser would give a whole table one scale.
        """
        readers = self._readers()
        for node in list(self.model.graph.node):
            if node.op_type != "Gather" or not self._is_own_matrix(name := node.input[0], readers):
                continue
            if _attribute(node, "axis"):
                continue
            table = self._get(name)  # [V, D]
            scale = np.maximum(np.abs(table).max(0) / 127, np.finfo(np.float32).tiny)  # [D]
            self._set(name, np.round(table / scale).astype(np.int8))
            rows, small, wide = node.output[0], f"{name}_rows", f"{name}_rows_fp32"
            node.output[0] = small
            self._insert(
                self._index(node) + 1,
                helper.make_node("Cast", [small], [wide], wide, to=TensorProto.FLOAT),
                helper.make_node("Mul", [wide, self._set(f"{name}_column_scale", scale)], [rows], small),
            )

    def smooth(self, probes: list[Tokens]) -> None:
        """Centres and rescales the columns of each linear layer's input, and makes up for it in the layer.

        An input has one scale and a column of weights has one, so both must have entries of a like size.
        The two share the unevenness, as in SmoothQuant. In exact arithmetic the outputs stay the same.
        """
        layers = self._linear_layers()
        for name, (mean, reach) in self._columns(list(layers), probes).items():
            rows = np.max([np.abs(self._get(node.input[1])).max(1) for node, _ in layers[name]], 0)  # [D]
            scale = np.sqrt(_floored(reach) / _floored(rows))
            centred, smoothed = f"{name}_centred", f"{name}_smoothed"
            for node, bias in layers[name]:
                weight = self._get(node.input[1])  # [D, outputs]
                self._set(bias, self._get(bias) + mean @ weight)
                self._set(node.input[1], weight * scale[:, None])
                node.input[0] = smoothed
            self._insert(
                self._index(layers[name][0][0]),
                helper.make_node("Sub", [name, self._set(f"{name}_mean", mean)], [centred], centred),
                helper.make_node(
                    "Mul", [centred, self._set(f"{name}_gain", 1 / scale)], [smoothed], smoothed
                ),
            )

    def _linear_layers(self) -> dict[str, list[tuple[NodeProto, str]]]:
        """Returns the products with a matrix and a bias of their own, and that bias, by their input."""
        readers, layers = self._readers(), defaultdict(list)
        for node in self.model.graph.node:
            if node.op_type not in ("MatMul", "Gemm") or not self._is_own_matrix(node.input[1], readers):
                continue
            after = readers[node.output[0]]
            if node.op_type == "Gemm":
                biases = [] if _attribute(node, "transA") or _attribute(node, "transB") else node.input[2:]
            else:
                biases = list(after[0].input) if [reader.op_type for reader in after] == ["Add"] else []
            for bias in biases:
                if bias in self.weights and len(readers[bias]) == 1:
                    layers[node.input[0]].append((node, bias))
        return layers

    def _columns(self, names: list[str], probes: list[Tokens]) -> dict[str, tuple[Array, Array]]:
        """Returns the mean [D] of each of these values on the probes, and the furthest [D] it is from it."""
        if not names:
            return {}
        outputs, count = self.model.graph.output, len(self.model.graph.output)
        outputs.extend(onnx.ValueInfoProto(name=name) for name in names)
        watched = OnnxModel(self.model.SerializeToString())
        del outputs[count:]
        seen = defaultdict(list)
        for tokens in probes:
            for name, values in zip(names, watched.run(tokens, names), strict=True):
                rows = values.reshape(-1, values.shape[-1])
                seen[name].append((rows.mean(0), rows.min(0), rows.max(0)))
        columns = {}
        for name, summaries in seen.items():
            means, lows, highs = np.stack(summaries, 1)  # each [probes, D]
            mean = means.mean(0)
            columns[name] = mean, np.maximum(highs.max(0) - mean, mean - lows.min(0))
        return columns

    def _readers(self) -> dict[str, list[NodeProto]]:
        readers = defaultdict(list)
        for node in self.model.graph.node:
            for name in node.input:
                readers[name].append(node)
        return readers

    def _is_own_matrix(self, name: str, readers: dict[str, list[NodeProto]]) -> bool:
        """Whether it is a matrix of weights that one node alone reads."""
        weight = self.weights.get(name)
        is_matrix = weight is not None and len(weight.dims) == 2 and weight.data_type == TensorProto.FLOAT
        return is_matrix and len(readers[name]) == 1

    def _get(self, name: str) -> Array:
        return numpy_helper.to_array(self.weights[name])

    def _set(self, name: str, values: Array) -> str:
        if name not in self.weights:
            self.weights[name] = self.model.graph.initializer.add()
        self.weights[name].CopyFrom(numpy_helper.from_array(values, name))
        for declared in [value for value in self.model.graph.value_info if value.name == name]:
            self.model.graph.value_info.remove(declared)  # its type may be another now
        return name

    def _index(self, node: NodeProto) -> int:
        return list(self.model.graph.node).index(node)

    def _insert(self, index: int, *nodes: NodeProto) -> None:
        for node in reversed(nodes):
            self.model.graph.node.insert(index, node)


def _attribute(node: NodeProto, name: str) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)


def _floored(sizes: Array) -> Array:
    return np.asarray(np.maximum(sizes, _NARROWEST_COLUMN * np.median(sizes) or sizes.max() or 1))


@contextmanager
def _search_path_restored() -> Iterator[None]:
    """Restores `sys.path`. ONNX Runtime adds a folder whose modules, such as `metrics`, hide a user's."""
    before = list(sys.path)
    try:
        yield
    finally:
        sys.path[:] = before
