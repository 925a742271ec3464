"""A split as one tokenizer's ids, stored without padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from kdbench.console import progress_bar
from kdbench.digests import digest_values
from kdbench.features import Tokens
from kdbench.tasks.arrow import cached_table

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from kdbench.tasks.data import Split

_FORMAT = 1  # of the cached tables: raise it when the encoding changes
SCHEMA = pa.schema({"ids": pa.list_(pa.int32()), "types": pa.list_(pa.int8()), "truncated": pa.bool_()})


@dataclass(frozen=True)
class Encoded:
    table: pa.Table
    pad_id: int
    key: str  # names the contents

    def __len__(self) -> int:
        return len(self.table)

    @property
    def truncated_share(self) -> float:
        return float(self.table["truncated"].to_numpy().mean())

    def tokens(self, rows: Tensor, pad_to: int | None = None) -> Tokens:
        """Those rows, padded to `pad_to` or else to their longest."""
        positions = rows.tolist()
        # Row by row, because `take` would first join the chunks of the whole table.
        id_column, type_column = self.table["ids"], self.table["types"]
        ids = [id_column[row].values.to_numpy() for row in positions]
        lengths = np.array([len(row) for row in ids])
        mask = np.arange(pad_to or lengths.max()) < lengths[:, None]  # [B, N]

        def padded(values: list[Any], filler: int) -> Tensor:
            grid = np.full(mask.shape, filler, dtype=np.int64)
            grid[mask] = np.concatenate(values)
            return torch.from_numpy(grid)

        has_types = type_column[0].is_valid
        types = padded([type_column[row].values.to_numpy() for row in positions], 0) if has_types else None
        return Tokens(padded(ids, self.pad_id), types, torch.from_numpy(mask))


def encode(
    split: "Split", tokenizer: "PreTrainedTokenizerBase", tokenizer_key: str, max_length: int, cache_dir: Path
) -> Encoded:
    """Encodes a split, or finds it encoded. A pair that is too long loses tokens from its longer text."""

    def batches() -> Iterator[dict[str, Any]]:
        with progress_bar("encoding", len(split), unit="row") as bar:
            for texts in split.text_batches():
                # One token more than fits shows which rows do not fit.
                columns = _tokenize(tokenizer, texts, max_length + 1)
                columns["truncated"] = [len(ids) > max_length for ids in columns["ids"]]
                if long := [row for row, truncated in enumerate(columns["truncated"]) if truncated]:
                    for name, values in _tokenize(
                        tokenizer, [texts[row] for row in long], max_length
                    ).items():
                        for row, value in zip(long, values, strict=True):
                            columns[name][row] = value
                yield columns
                bar.update(len(texts))

    key = digest_values(_FORMAT, split.digest, tokenizer_key, max_length)[:32]
    table = cached_table(cache_dir / "tokens" / f"{key}.arrow", SCHEMA, batches)
    return Encoded(table, tokenizer.pad_token_id, key)


def _tokenize(
    tokenizer: "PreTrainedTokenizerBase", texts: list[list[str]], limit: int
) -> dict[str, list[Any]]:
    sides = [list(side) for side in zip(*texts, strict=True)]
    encoded = tokenizer(*sides, truncation=True, max_length=limit, padding=False, return_attention_mask=False)
    return {"ids": encoded["input_ids"], "types": encoded.get("token_type_ids") or [None] * len(texts)}
