"""A run's dev labels and predicted classes as a short text, so that the bootstrap needs no store."""

import base64
import bz2
import json
import zlib

import numpy as np
import pyarrow as pa

COLUMNS = ["label", "prediction"]
_LONGEST = 12_000  # characters. A spreadsheet cuts a cell at 32,767
_LISTS, _LONGEST_LISTS = "lists:", 20_000  # the start and the limit of tags, or of several labels
_MOST_BYTES = 10**8  # of those, unpacked


def packed(answers: pa.Table) -> str | None:
    """Returns the labels and predictions as compressed text.

    None for scores and spans, and for too many classes or rows.
    """
    if len(answers) and pa.types.is_list(answers["prediction"].type):
        return _packed_lists(answers)
    if not len(answers) or not pa.types.is_integer(answers["prediction"].type):
        return None
    values = np.stack([answers[name].to_numpy() for name in COLUMNS])  # [2, examples]
    if not np.array_equal(values, values.astype(np.uint8)):
        return None
    text = base64.b64encode(zlib.compress(values.astype(np.uint8).tobytes(), 9)).decode()
    return text if len(text) <= _LONGEST else None


def unpacked(text: str) -> pa.Table:
    """Returns the table that `packed` turned into `text`."""
    if text.startswith(_LISTS):
        content = bz2.BZ2Decompressor().decompress(base64.b64decode(text.removeprefix(_LISTS)), _MOST_BYTES)
        distinct, *columns = json.loads(content)
        return pa.table([pa.array(distinct).take(column) for column in columns], COLUMNS)
    values = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).reshape(len(COLUMNS), -1)
    return pa.table(list(values.astype(np.int64)), COLUMNS)


def _packed_lists(answers: pa.Table) -> str | None:
    """Stores each different list once, since most rows repeat another's."""
    distinct: dict[tuple[object, ...], int] = {}
    columns = [
        [distinct.setdefault(tuple(row), len(distinct)) for row in answers[name].to_pylist()]
        for name in COLUMNS
    ]
    content = json.dumps([list(distinct), *columns], separators=(",", ":")).encode()
    text = _LISTS + base64.b64encode(bz2.compress(content)).decode()
    return text if len(text) <= _LONGEST_LISTS else None
