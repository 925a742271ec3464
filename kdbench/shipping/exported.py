"""An exported student, opened for use without its store: in PyTorch, or through ONNX Runtime."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kdbench.errors import UserError
from kdbench.models.metadata import ModelMetadata, load_metadata
from kdbench.models.sources import local_source, weights_digest
from kdbench.shipping.export_folder import GRAPHS
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.onnx_models import OnnxModel, require_onnx
from kdbench.tasks.metrics import Array
from kdbench.tasks.tokenization import TokenizedSplit


@dataclass(frozen=True)
class ExportedRun(FinishedRun):
    """A run whose `folder` is an `ExportFolder`. With a `graph`, PyTorch's weights are never loaded."""

    graph: Path | None = None

    def require_weights(self) -> None:
        if self.graph:
            require_onnx(("onnxruntime",))
        elif weights_digest(self.folder.model) != self.result["weights_digest"]:
            raise UserError(
                f"the weights in {self.folder.model} are missing or have changed. "
                "Copy the folder again, or export its run again."
            )

    @cached_property
    def metadata(self) -> ModelMetadata:
        self.require_weights()
        return load_metadata(local_source(self.folder.model, str(self.folder.model)), "MODEL")

    def prepare(self) -> None:
        """Loads the model now, so that a damaged folder is refused before anything is written."""
        _ = self.metadata, self._onnx_model if self.graph else self.feature_model

    @cached_property
    def _onnx_model(self) -> OnnxModel:
        assert self.graph is not None
        return OnnxModel(self.graph, threads=1)  # rows run side by side, which scales better

    def _logits(self, inputs: TokenizedSplit) -> Array:
        if self.graph is None:
            return super()._logits(inputs)
        size, highest = getattr(self.metadata.config, "vocab_size", None), int(inputs.vocabulary().max())
        if size and highest >= size:
            raise UserError(
                f"a text has the token with id {highest}, but the model has only {size} embeddings. "
                "Remove the tokens that were added to its tokenizer from the text."
            )
        logits = self._onnx_model.predict(inputs, alone=self.graph.match(GRAPHS["ONNX int8"]))
        if not np.isfinite(logits).all():
            raise UserError(f"some logits of {self.graph} are not finite. Leave out --onnx and --int8.")
        return logits
