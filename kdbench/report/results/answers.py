"""A run's dev labels and predicted classes as a short text, so that the bootstrap needs no store."""

import base64
import zlib

import numpy as np
import pyarrow as pa

COLUMNS = ["label", "prediction"]
_LONGEST = 12_000  # characters. A spreadsheet cuts a cell at 32,767


def packed(answers: pa.Table) -> str | None:
    """Returns the labels and predictions as compressed text.

    None for scores and spans, and for too many classes or rows.
    """
    if not len(answers) or not pa.types.is_integer(answers["prediction"].type):
        return None
    values = np.stack([answers[name].to_numpy() for name in COLUMNS])  # [2, examples]
    if not np.array_equal(values, values.astype(np.uint8)):
        return None
    text = base64.b64encode(zlib.compress(values.astype(np.uint8).tobytes(), 9)).decode()
    return text if len(text) <= _LONGEST else None


def unpacked(text: str) -> pa.Table:
    """Returns the table that `packed` turned into `text`."""
    values = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(len(COLUMNS), -1)
    return pa.table(list(values.astype(np.int64)), COLUMNS)
