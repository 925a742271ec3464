"""Runs a stock Hugging Face classifier, packed or padded, and hands out its features."""

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from kdbench.features import Features, ModelShape, Tokens
from kdbench.models.blueprint import shape_of
from kdbench.models.families import Family, family_of, span_head
from kdbench.models.packing import pack

_QKV = ("query", "key", "value")
_NEVER = -1e9  # a pad's span logit: finite, so that 0 times its logarithm is 0


@dataclass
class Activations:
    """One forward pass as the model laid it out, in R rows of T slots."""

    logits: Tensor  # [B, C], or [B, 2, N] for spans
    states: tuple[Tensor, ...]  # each layer's [R, T, D]; empty if none was asked for
    slots: Tensor  # [B, N]: where each position lies in the flattened rows
    counted: Tensor  # [B, N]
    real: Tensor | None = None  # [B, N], if pads are counted
    heads: int = 1
    sentence_at: Tensor | None = None  # [B], in a causal model
    qkv: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # [R, T, D], by kind and layer
    _features: dict[tuple[tuple[int, ...], bool], Features] = field(default_factory=dict)

    def features(self, layers: tuple[int, ...] = (), attention: bool = False) -> Features:
        """Terms that ask for the same get the same object."""
        if (layers, attention) not in self._features:
            if attention:
                query, key, value = (self._by_example([self.qkv[kind, n] for n in layers]) for kind in _QKV)
                features = replace(self.features(layers), query=query, key=key, value=value)
            else:
                hidden = self._by_example([self.states[layer] for layer in layers])
                logits = _at_least_fp32(self.logits)
                features = Features(
                    self.counted,
                    logits,
                    hidden,
                    heads=self.heads,
                    real=self.real,
                    sentence_at=self.sentence_at,
                )
            self._features[layers, attention] = features
        return self._features[layers, attention]

    def _by_example(self, layers: list[Tensor]) -> Tensor:
        """L of [R, T, D] -> [B, L, N, D], in one gather. Positions that do not count read a row of zeros."""
        examples, positions = self.slots.shape
        if not layers:
            return self.logits.new_zeros(examples, 0, positions, 0, dtype=torch.float32)
        rows, row_length, width = layers[0].shape
        size = rows * row_length
        flat = torch.cat([*(layer.flatten(0, 1) for layer in layers), layers[0].new_zeros(1, width)])
        starts = size * torch.arange(len(layers), device=flat.device).unsqueeze(1)  # [L, 1]
        index = (self.slots.unsqueeze(1) + starts).where(self.counted.unsqueeze(1), len(flat) - 1)
        return _at_least_fp32(flat).index_select(0, index.flatten()).view(*index.shape, width)


class Network(nn.Module):
    def __init__(
        self, model: PreTrainedModel, pack: bool = True, autocast: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.model = model
        self.family = family_of(model.config)
        self.marks_spans = type(model).__name__.endswith("ForQuestionAnswering")
        self.pack = pack
        self.autocast = autocast

    @property
    def shape(self) -> ModelShape:
        return shape_of(self.model.config)

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def blocks(self) -> nn.ModuleList:
        return cast(nn.ModuleList, self.model.base_model.get_submodule(self._known_family.blocks))

    def frozen_head(self) -> Callable[[Tensor], Tensor]:
        """A copy of the head as it is now, without dropout: first tokens [B, D] -> logits [B, C]."""
        left_out = {id(part): None for part in (self.blocks, self.model.get_input_embeddings())}
        model, head = copy.deepcopy(self.model, left_out), self._known_family.head
        model.eval().requires_grad_(False)
        return lambda first: head(model, first.unsqueeze(1))

    def forward(
        self,
        tokens: Tokens,
        states: bool = False,
        count_padding: bool = False,
        attention: Collection[int] = (),
    ) -> Activations:
        """`states` keeps every layer's output, and `attention` the Q, K and V of those layers.

        `count_padding` lets terms see the pad positions too.
        """
        autocast = torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None)
        with autocast, self._capturing(attention) as qkv:
            sentence_at = self._sentence_at(tokens)
            if self.pack and self.family and self.family.packs and not count_padding:
                activations = self._packed(tokens, self.family, states, sentence_at)
            else:
                activations = self._padded(tokens, states, count_padding)
        if self.marks_spans:
            real = tokens.mask.to(self.device).unsqueeze(1)
            activations.logits = _at_least_fp32(activations.logits).where(real, _NEVER)
        return replace(activations, qkv=qkv, heads=self.shape.heads, sentence_at=sentence_at)

    def _sentence_at(self, tokens: Tokens) -> Tensor | None:
        """In a causal model the last token that is no pad, as transformers finds it."""
        if not (self.family and self.family.causal):
            return None
        readable: Tensor = tokens.mask & (tokens.ids != self.model.config.pad_token_id)
        return (torch.arange(readable.shape[1]) * readable).argmax(1).to(self.device)

    @property
    def _known_family(self) -> Family:
        assert self.family is not None, "planning refuses what would reach inside other models"
        return self.family

    @contextmanager
    def _capturing(self, layers: Collection[int]) -> Iterator[dict[tuple[str, int], Tensor]]:
        """Takes Q, K and V from their linear layers, since fused attention gives out nothing."""
        qkv: dict[tuple[str, int], Tensor] = {}

        def keep(
            kinds: tuple[str, ...], layer: int, _module: nn.Module, _inputs: object, output: Tensor
        ) -> None:
            qkv.update(zip(((kind, layer) for kind in kinds), output.chunk(len(kinds), -1), strict=True))

        with ExitStack() as hooks:
            for layer in layers:
                paths = self._known_family.qkv
                for index, path in enumerate(paths):
                    linear = self.blocks[layer - 1].get_submodule(path)
                    hooks.enter_context(
                        linear.register_forward_hook(partial(keep, _QKV[index :: len(paths)], layer))
                    )
            yield qkv

    def _padded(self, tokens: Tokens, states: bool, count_padding: bool) -> Activations:
        inputs = self._on_device(
            input_ids=tokens.ids, token_type_ids=tokens.types, attention_mask=tokens.mask
        )
        mask = inputs["attention_mask"]
        output = self.model(**inputs | {"attention_mask": mask.long()}, output_hidden_states=states)
        slots = torch.arange(mask.numel(), device=self.device).view_as(mask)
        real = mask if count_padding else None
        logits = (
            torch.stack([output.start_logits, output.end_logits], 1) if self.marks_spans else output.logits
        )
        return Activations(logits, output.hidden_states or (), slots, mask | count_padding, real)

    def _packed(
        self, tokens: Tokens, family: Family, states: bool, sentence_at: Tensor | None
    ) -> Activations:
        packing = pack(tokens, self.shape.width)
        positions = packing.positions + family.first_position(self.model.config)
        inputs = self._on_device(input_ids=packing.ids, token_type_ids=packing.types, position_ids=positions)
        examples, slots, mask = (
            part.to(self.device) for part in (packing.examples, packing.slots, tokens.mask)
        )
        attends = examples[:, None, :, None] == examples[:, None, None, :]  # [R, 1, T, T]
        attends = attends.tril() if family.causal else attends
        output = self.model.base_model(**inputs, attention_mask=attends, output_hidden_states=states)
        last = output.last_hidden_state.flatten(0, 1)  # [R·T, D]
        if self.marks_spans:
            logits = span_head(self.model, last)[slots.where(mask, 0)].mT
        else:
            read = slots[:, :1] if sentence_at is None else slots.gather(1, sentence_at.unsqueeze(1))
            logits = family.head(self.model, last[read])
        return Activations(logits, output.hidden_states or (), slots, mask)

    def _on_device(self, **tensors: Tensor | None) -> dict[str, Tensor]:
        if not getattr(self.model.config, "type_vocab_size", 0):  # a BERT tokenizer may serve a model without
            tensors.pop("token_type_ids", None)
        return {name: tensor.to(self.device) for name, tensor in tensors.items() if tensor is not None}


def _at_least_fp32(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
