"""Predicting and scoring whole splits."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

from kdbench.console import progress_bar
from kdbench.errors import UserError
from kdbench.files import atomic
from kdbench.models.network import Network
from kdbench.tasks.encoding import Encoded
from kdbench.tasks.scoring import Array, decode, score, typed_labels

if TYPE_CHECKING:
    from kdbench.tasks.data import TaskData

_BATCH_SIZE = 64  # fixed, so that a model's predictions do not depend on how it was trained


@torch.no_grad()
def predict(network: Network, inputs: Encoded) -> Array:
    """Logits [rows, C] in the split's order."""
    network.eval()
    logits = []
    with progress_bar("scoring", len(inputs), unit="row") as bar:
        for rows in torch.arange(len(inputs)).split(_BATCH_SIZE):
            logits.append(network(inputs.tokens(rows)).logits.float())
            bar.update(len(rows))
    joined = torch.cat(logits).cpu().numpy()
    if not np.isfinite(joined).all():
        raise UserError("the model's predictions are not finite. Lower lr, or use hardware.precision=fp32.")
    return joined


def predict_once(network: Network, inputs: Encoded, path: Path) -> Array:
    """As `predict`, for a model that does not change: the logits are kept at `path`."""
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    logits = predict(network, inputs)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, logits)
    return logits


def score_splits(data: "TaskData", logits: Mapping[str, Array]) -> dict[str, dict[str, float]]:
    return {name: score(data.task, split.labels, logits[name]) for name, split in data.scored.items()}


def write_predictions(path: Path, data: "TaskData", split: str, logits: Array, teacher: Array | None) -> None:
    rows = data.scored[split]
    columns = {"row": rows.rows, "label": typed_labels(data.task, rows.labels).numpy()}
    for prefix, values in (("", logits), ("teacher_", teacher)):
        if values is not None:
            columns[f"{prefix}prediction"] = decode(values)
            columns[f"{prefix}logits"] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    with atomic(path) as temporary:
        parquet.write_table(pa.table(columns), temporary)
