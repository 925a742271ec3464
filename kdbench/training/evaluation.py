"""Predicts and scores whole splits."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet
from torch import Tensor

from kdbench.console import progress_bar
from kdbench.errors import UserError
from kdbench.files import atomic, read_checked, write_checked
from kdbench.models.feature_model import FeatureModel
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.tasks.metrics import Array
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.training.distributed.group import ALONE, Group

Metrics = dict[str, dict[str, float]]  # by split, then by name; the primary metric comes first

_BATCH_SIZE = 64  # fixed, so that a model's predictions do not depend on how it was trained


@torch.no_grad()
def predict(
    network: FeatureModel, inputs: TokenizedSplit, show_progress: bool = True, group: Group = ALONE
) -> Array:
    """Returns the model's logits [rows, C], in the split's order.

    For spans and tags they are [tokens, C]: the windows' real tokens end to end.
    """
    network.eval()

    def of_batch(rows: Tensor) -> Tensor:
        tokens = inputs.tokens(rows)
        output = network(tokens)
        batch: Tensor = output.logits.float()
        return batch if output.logit_mask is None else batch.mT[tokens.attention_mask]

    logits, batches = [], torch.arange(len(inputs)).split(_BATCH_SIZE)
    with progress_bar("scoring", len(inputs), unit="row", disable=not show_progress) as bar:
        for rows, batch in zip(batches, group.map(of_batch, batches), strict=True):
            logits.append(batch)
            bar.update(len(rows))
    joined = torch.cat(logits).cpu().numpy()
    if not np.isfinite(joined).all():
        raise UserError("the model's predictions are not finite. Lower lr, or use hardware.precision=fp32.")
    return joined


def predict_once(
    network: Callable[[], FeatureModel], inputs: TokenizedSplit, path: Path, group: Group = ALONE
) -> Array:
    """Returns the logits of a model that does not change: from `path`, or else predicted and kept there."""

    def read() -> Tensor | None:
        return torch.from_numpy(np.load(BytesIO(stored))) if (stored := read_checked(path)) else None

    if (found := group.from_first(read)) is not None:
        return found.numpy()
    logits, content = predict(network(), inputs, group=group), BytesIO()
    if group.is_first:
        np.save(content, logits)
        with suppress(OSError):  # on a full disk, the next run computes them again
            write_checked(path, content.getvalue())
    return logits


def score_splits(data: TaskData, predictions: Mapping[str, Predictions]) -> Metrics:
    return {name: data.kind.compute_metrics(data.scored[name], predictions[name]) for name in predictions}


def describe_metrics(metrics: Metrics) -> str:
    return ", ".join(
        f"{split} {name} {value:.4f}" for split in metrics for name, value in metrics[split].items()
    )


def write_predictions(
    path: Path, data: TaskData, split: str, predictions: Predictions, teacher: Predictions | None
) -> None:
    """Writes a split's labels and predictions, with the teacher's if there is one, to a Parquet file."""
    rows = data.scored[split]
    columns: dict[str, Any] = {"row": rows.rows, **data.kind.label_columns(rows)}
    for prefix, predicted in (("", predictions), ("teacher_", teacher)):
        if predicted is not None:
            by_row = data.kind.logits_column(predicted["logits"])
            columns |= {prefix + name: values for name, values in (predicted | {"logits": by_row}).items()}
    with atomic(path) as temporary:
        parquet.write_table(pa.table(columns), temporary)
