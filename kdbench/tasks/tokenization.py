"""A split as one tokenizer's ids, stored without padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from kdbench.console import progress_bar
from kdbench.digests import digest_values
from kdbench.features import Tokens
from kdbench.tasks.arrow import cached_table
from kdbench.tasks.split import Split

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_FORMAT = 1  # of the cached tables: raise it when the encoding changes
TOKEN_COLUMNS = {"ids": pa.list_(pa.int32()), "types": pa.list_(pa.int8()), "truncated": pa.bool_()}


@dataclass(frozen=True)
class TokenizedSplit:
    """A split's token ids, with one row for each example, or for each window of a question."""

    table: pa.Table
    pad_id: int
    key: str  # names the contents

    def __len__(self) -> int:
        return len(self.table)

    @property
    def truncated_share(self) -> float:
        return float(self.table["truncated"].to_numpy().mean())

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        chunks = self.table["ids"].chunks
        return np.concatenate([chunk.value_lengths().to_numpy() for chunk in chunks], dtype=np.int64)

    def vocabulary(self) -> Tensor:
        """Returns the sorted ids that occur, with the pad and the 0 of a packed row's unused slots."""
        found = np.array([0, self.pad_id])
        for chunk in self.table["ids"].chunks:
            found = np.union1d(found, chunk.flatten().unique().to_numpy())
        return torch.from_numpy(found)

    def tokens(self, rows: Tensor, pad_to: int | None = None) -> Tokens:
        """Returns the tokens [B, N] of `rows` [B], padded to `pad_to` or else to their longest."""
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


@dataclass(frozen=True)
class SplitTokenizer:
    """Tokenises rows, one input for each. A pair that is too long loses tokens from its longer text."""

    tokenizer: "PreTrainedTokenizerBase"
    max_length: int

    def stored(self, split: Split, tokenizer_key: str, cache_dir: Path) -> TokenizedSplit:
        """Tokenises a split into the cache, or finds it there."""

        def batches() -> Iterator[dict[str, Any]]:
            done = 0
            with progress_bar("encoding", len(split), unit="row") as bar:
                for examples in split.batches():
                    yield self._columns(examples, done)
                    done += len(examples["texts"])
                    bar.update(len(examples["texts"]))

        key = digest_values(_FORMAT, split.digest, tokenizer_key, self.max_length, *self._settings)[:32]
        table = cached_table(cache_dir / "tokens" / f"{key}.arrow", self._schema, batches)
        return TokenizedSplit(table, self.tokenizer.pad_token_id, key)

    def in_memory(self, texts: list[list[str]]) -> TokenizedSplit:
        """Tokenises unlabelled rows, without the cache."""
        columns = self._columns({"texts": texts, "answers": [None] * len(texts)}, 0)
        return TokenizedSplit(pa.table(columns, self._schema), self.tokenizer.pad_token_id, key="")

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema(TOKEN_COLUMNS)

    @property
    def _settings(self) -> tuple[Any, ...]:
        """The other settings that the tokens depend on, for the name of their cached table."""
        return ()

    def _columns(self, examples: dict[str, list[Any]], first_example: int) -> dict[str, list[Any]]:
        texts = examples["texts"]
        # One token more than fits shows which rows do not fit.
        columns = self._tokenize(texts, self.max_length + 1)
        columns["truncated"] = [len(ids) > self.max_length for ids in columns["ids"]]
        if long := [row for row, truncated in enumerate(columns["truncated"]) if truncated]:
            for name, values in self._tokenize([texts[row] for row in long], self.max_length).items():
                for row, value in zip(long, values, strict=True):
                    columns[name][row] = value
        return columns

    def _tokenize(self, texts: list[list[str]], limit: int) -> dict[str, list[Any]]:
        sides = [list(side) for side in zip(*texts, strict=True)]
        encoded = self.tokenizer(
            *sides, truncation=True, max_length=limit, padding=False, return_attention_mask=False
        )
        # GPT-2 adds no special token, so an empty text would have no token for the head to read.
        ids = [row or [self.tokenizer.pad_token_id] for row in encoded["input_ids"]]
        return {"ids": ids, "types": encoded.get("token_type_ids") or [None] * len(texts)}
