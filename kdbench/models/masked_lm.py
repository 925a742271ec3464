"""Asks a masked language model which words could replace a word."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from kdbench.errors import UserError
from kdbench.models.families import takes_token_types
from kdbench.models.loading import load_weights
from kdbench.models.metadata import ModelMetadata

Gap = tuple[str, str, str]  # the text before a word, the word, and the text after it

_TOKENS_PER_BATCH = 4096


def require_masked_lm(metadata: ModelMetadata, key: str) -> None:
    saved_as = metadata.config.architectures or ["ForMaskedLM"]
    if metadata.tokenizer.mask_token is None or not saved_as[0].endswith(("ForMaskedLM", "ForPreTraining")):
        raise UserError(
            f"{key}: {metadata.source.checkpoint} is not a masked language model. "
            "Name one, such as google-bert/bert-base-uncased."
        )


class MaskedLM:
    """A masked language model that proposes whole words, for augmentation."""

    def __init__(self, metadata: ModelMetadata, folder: Path, device: torch.device) -> None:
        name, config = metadata.source.checkpoint, copy.deepcopy(metadata.config)
        self._model, fresh = load_weights(transformers.AutoModelForMaskedLM, config, folder, name)
        if fresh:
            raise UserError(
                f"{name} has no weights for its language-model head. Name a masked language model."
            )
        self._model.eval().to(device)
        self._tokenizer, self._max_length = metadata.tokenizer, metadata.max_length
        decoded = (self._tokenizer.decode([token]) for token in range(len(self._tokenizer)))
        words = [str(word).strip() for word in decoded]
        # A whole word is what its own spelling encodes to, which holds for WordPiece and BPE alike.
        self._words = {
            token: word
            for token, (word, pieces) in enumerate(zip(words, self._pieces(words), strict=True))
            if word.isalpha() and pieces == [token]
        }
        self._whole = torch.tensor(list(self._words), device=device)

    def is_one_piece(self, words: Sequence[str]) -> list[bool]:
        """Returns for each word whether it is one whole-word token of the vocabulary."""
        return [len(pieces) == 1 and pieces[0] in self._words for pieces in self._pieces(words)]

    @torch.no_grad()
    def best_words(self, gaps: Sequence[Gap], count: int) -> list[list[str]]:
        """Returns the `count` likeliest whole words for each gap.

        The model sees the text with the word masked, and then the text as it was.
        """
        if not gaps:
            return []
        mask = self._tokenizer.mask_token
        sides = [(before.replace(mask, ""), word, after.replace(mask, "")) for before, word, after in gaps]
        masked = [f"{before}{mask}{after}" for before, _, after in sides]
        encoded = self._tokenizer(
            masked, list(map("".join, sides)), truncation=True, max_length=self._max_length
        )
        lengths = [len(ids) for ids in encoded["input_ids"]]
        # Longest first, so that a batch has little padding. Truncation may have cut off a mask.
        waiting = [
            row for row, ids in enumerate(encoded["input_ids"]) if self._tokenizer.mask_token_id in ids
        ]
        waiting.sort(key=lambda row: -lengths[row])
        best: list[list[str]] = [[] for _ in gaps]
        while waiting:
            size = max(1, _TOKENS_PER_BATCH // lengths[waiting[0]])
            rows, waiting = waiting[:size], waiting[size:]
            batch = self._tokenizer.pad(
                {name: [column[row] for row in rows] for name, column in encoded.items()}
            )
            logits = self._logits({name: torch.tensor(column) for name, column in batch.items()})
            top = self._whole[logits[:, self._whole].topk(min(count, len(self._whole))).indices]
            for row, tokens in zip(rows, top.tolist(), strict=True):
                best[row] = [self._words[token] for token in tokens]
        return best

    def _logits(self, batch: dict[str, Tensor]) -> Tensor:
        """Returns the logits [B, vocabulary] at the masks.

        The head, as costly as several blocks, sees no other token.
        """
        if not takes_token_types(self._model.config):
            batch.pop("token_type_ids", None)
        batch = {name: tensor.to(self._whole.device) for name, tensor in batch.items()}
        masks = (batch["input_ids"] == self._tokenizer.mask_token_id).int().argmax(1)

        def keep_masks(_module: object, _inputs: object, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.take_along_dim(masks[:, None, None], 1)

        with self._model.base_model.register_forward_hook(keep_masks):
            logits: Tensor = self._model(**batch).logits[:, 0]
        return logits

    def _pieces(self, words: Sequence[str]) -> list[list[int]]:
        """Returns the token ids of each word as it stands after a space."""
        spaced = [f" {word}" for word in words]
        return self._tokenizer(spaced, add_special_tokens=False)["input_ids"] if spaced else []
