"""Chooses the tokens to keep, and renumbers them in the tokenizer, the config and the embedding table."""

import copy
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.escaping import override
from kdbench.models.metadata import ModelMetadata
from kdbench.models.vocabulary.pieces import pieces_of

_KEY = "student.vocabulary"
_REMEDY = f"Leave {_KEY} out, or choose another model."
_PLACEHOLDER = re.compile(r"\[unused\d+\]")  # BERT's, which were never trained


@lru_cache(maxsize=64)
def smallest_vocabulary(metadata: ModelMetadata) -> int:
    """Returns the fewest tokens that trimming can leave. Raises UserError if the model cannot be trimmed."""
    vocabulary = _Vocabulary(metadata)
    vocabulary.tokenizer(_new_ids(vocabulary.essential))  # to fail now, and not after training
    return len(vocabulary.essential)


def trim_vocabulary(
    model: PreTrainedModel, metadata: ModelMetadata, counts: NDArray[np.int64], size: int
) -> ModelMetadata:
    """Cuts the model's vocabulary to at most `size` tokens in place, and returns the metadata that fits it.

    `counts` [V] says how often each id occurs in the training texts. A text whose tokens are all kept gives
    the same logits as before. The result's `source` still names the checkpoint, but is no model to load.
    """
    table = cast(nn.Embedding, model.get_input_embeddings())
    if size >= max(table.num_embeddings, len(metadata.tokenizer)):
        return metadata
    vocabulary = _Vocabulary(metadata)
    if size < len(vocabulary.essential):
        raise UserError(
            f"{override(_KEY, size)} is too few for the special tokens and the alphabet of "
            f"{metadata.source.checkpoint}. Set it to at least {len(vocabulary.essential)}."
        )
    new_ids = _new_ids(vocabulary.choose(counts, size))
    # Tokenised texts are cached under the version, and their ids are now others.
    source = metadata.source.model_copy(
        update={"version": digest_values(metadata.source.version, [*new_ids])}
    )
    trimmed = ModelMetadata(source, copy.deepcopy(metadata.config), vocabulary.tokenizer(new_ids))

    rows = [old for old in new_ids if old < table.num_embeddings]  # a special token may never have had one
    table.weight = nn.Parameter(table.weight.detach()[rows], table.weight.requires_grad)
    table.num_embeddings = len(rows)
    if table.padding_idx is not None:
        table.padding_idx = new_ids.get(table.padding_idx)
    for config in (model.config, trimmed.config):
        config.vocab_size = len(rows)
        for name, old in _token_settings(config).items():
            new = [new_ids[i] for i in old if i in new_ids] if isinstance(old, list) else new_ids.get(old)
            setattr(config, name, new)
    return trimmed


class _Vocabulary:
    """A model's whole vocabulary, as its tokenizer.json describes it."""

    def __init__(self, metadata: ModelMetadata) -> None:
        metadata.require_family(_KEY, _REMEDY)
        self._metadata, self._subject = metadata, f"{_KEY}: the tokenizer of {metadata.source.checkpoint}"
        if not getattr(metadata.tokenizer, "is_fast", False):
            raise UserError(f"{self._subject} does not run on the tokenizers library. {_REMEDY}")
        self._description = json.loads(metadata.tokenizer.backend_tokenizer.to_str())
        if (pieces := pieces_of(self._description)) is None:
            raise UserError(
                f"{self._subject} is a {self._description['model']['type']} model, but only WordPiece, "
                f"Unigram and byte-level BPE can be trimmed. {_REMEDY}"
            )
        self._pieces = pieces
        self._added = {token["id"]: token["content"] for token in self._description["added_tokens"]}
        self._tokens = pieces.tokens | self._added
        self.essential = self._essential()

    def _essential(self) -> set[int]:
        """Returns the ids that are kept whatever the texts."""
        ids = {*self._pieces.essential(), *self._metadata.tokenizer.all_special_ids}
        ids.update(index for index, token in self._added.items() if not _PLACEHOLDER.fullmatch(token))
        ids.update(holder[at] for holder, at in _id_places(self._description["post_processor"]))
        for setting in _token_settings(self._metadata.config).values():
            ids.update(setting if isinstance(setting, list) else [setting])
        # Tokens keep their order, so an id stays where it is if all before it are kept.
        last_fixed = max(self._pieces.last_fixed_id, self._metadata.counts_positions_from or -1)
        ids = {*(index for index in ids if index in self._tokens), *range(last_fixed + 1)}
        return {part for index in ids for part in self._pieces.with_parts(index)}

    def choose(self, counts: NDArray[np.int64], size: int) -> set[int]:
        """Returns at most `size` ids: the essential, the texts' characters and tokens, and the commonest."""
        kept, rows = set(self.essential), self._metadata.config.vocab_size

        def keep(candidates: Iterable[int], limit: int) -> None:
            for index in candidates:
                if len(kept) >= limit:
                    return
                missing = self._pieces.with_parts(index) - kept
                if index < rows and len(kept) + len(missing) <= limit:
                    kept.update(missing)

        occurring = set(np.flatnonzero(counts).tolist())
        seen = Counter({index: int(counts[index]) for index in self._tokens if index in occurring})
        keep(self._characters_of(seen), size)
        keep((index for index, _ in seen.most_common()), size)
        # Other scripts can have thousands of characters, so they leave half of the spare room to words.
        characters = self._pieces.characters
        keep(characters, (len(kept) + size) // 2)
        trained = (index for index, token in self._tokens.items() if not _PLACEHOLDER.fullmatch(token))
        keep(sorted(trained, key=lambda index: index in characters), size)
        return kept

    def _characters_of(self, seen: Counter[int]) -> list[int]:
        """Returns the tokens that spell the seen ones character by character, the most needed first."""
        uses: Counter[str] = Counter()
        for index in seen.keys() - self._added.keys():
            for character in self._pieces.text(index):
                uses[character] += seen[index]
        used = {index: uses[text] for index, text in self._pieces.characters.items() if text in uses}
        # A form that never occurs may be unable to, as a Chinese character inside a word for BERT.
        return sorted(used, key=lambda index: (index not in seen, -used[index]))

    def tokenizer(self, new_ids: Mapping[int, int]) -> PreTrainedTokenizerBase:
        """Returns a tokenizer with only these tokens.

        It is loaded from files, as its users will load it, and so holds nothing of the whole vocabulary.
        """
        original, added = self._metadata.tokenizer, self._description["added_tokens"]
        processor = copy.deepcopy(self._description["post_processor"])
        for holder, at in _id_places(processor):
            holder[at] = new_ids[holder[at]]
        description = self._description | {
            "model": self._pieces.renumbered(new_ids),
            "added_tokens": [
                token | {"id": new_ids[token["id"]]} for token in added if token["id"] in new_ids
            ],
            "post_processor": processor,
            "padding": None,  # these two are whatever the last call asked for
            "truncation": None,
        }
        with TemporaryDirectory() as folder:
            original.save_pretrained(folder)
            Path(folder, "tokenizer.json").write_text(json.dumps(description), encoding="utf-8")
            tokenizer: PreTrainedTokenizerBase = type(original).from_pretrained(folder)
        for name in ("name_or_path", "padding_side", "truncation_side", "model_input_names"):  # not all saved
            setattr(tokenizer, name, copy.copy(getattr(original, name)))
        if tokenizer.get_vocab() != {self._tokens[i]: new for i, new in new_ids.items() if i in self._tokens}:
            raise UserError(
                f"{self._subject} is a {type(original).__name__}, which would load a trimmed vocabulary "
                f"with other ids than it was saved with. {_REMEDY}"
            )
        return tokenizer


def _new_ids(kept: set[int]) -> dict[int, int]:
    return {old: new for new, old in enumerate(sorted(kept))}


def _token_settings(config: PreTrainedConfig) -> dict[str, int | list[int]]:
    """Returns the config's settings that hold token ids, such as `pad_token_id`."""
    return {
        name: value
        for name, value in config.to_dict().items()
        if name.endswith(("_token_id", "_token_ids")) and isinstance(value, int | list)
    }


def _id_places(processor: dict[str, Any] | None) -> Iterator[tuple[list[Any], int]]:
    """Yields each list in a post-processor that holds a token id, with the id's place in it."""
    if processor is None:
        return
    for step in processor.get("processors", ()):
        yield from _id_places(step)
    for special in processor.get("special_tokens", {}).values():
        yield from ((special["ids"], at) for at in range(len(special["ids"])))
    yield from ((processor[name], 1) for name in ("cls", "sep") if name in processor)  # [token, id]
