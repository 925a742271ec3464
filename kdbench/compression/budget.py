"""Chooses how many texts a student learns from and for how long, from rates that it measures here."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from transformers import PreTrainedModel

from kdbench.compression.targets import FEWEST_TEXTS
from kdbench.models.transforms.resize import Sizes, blank_model
from kdbench.tasks.tokenization import TokenizedSplit
from kdbench.training.runner import feature_model
from kdbench.training.spec import RunSpec

# Without a limit, training sees about this many texts, within these epochs.
_TEXTS_SEEN, _FEWEST_EPOCHS, _MOST_EPOCHS = 400_000, 2, 8
_EPOCHS_BEFORE_MORE_TEXTS = 3  # under a limit: the teacher's pass is paid once a text
_TIMED_TOKENS = 2000
_OVERHEAD = 1.25  # of the terms, the optimiser and the cache, over the two models' passes


@dataclass(frozen=True)
class Rates:
    """The seconds that one text takes: for the teacher's one pass, and for each epoch of the student."""

    teacher: float
    student: float

    def seconds(self, texts: int, epochs: int) -> float:
        return texts * (self.teacher + epochs * self.student)


def measure_rates(
    teacher: PreTrainedModel, sizes: Sizes, inputs: TokenizedSplit, spec: RunSpec, device: torch.device
) -> Rates:
    """Times both models on a few batches, as the run will use them. The teacher ends up on the device."""
    student = feature_model(blank_model(teacher, sizes), spec, device).train()
    student.model.get_input_embeddings().requires_grad_(False)
    network = feature_model(teacher, spec, device).eval()
    size, length = spec.training.batch_size, float(inputs.lengths.mean())
    order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
    batches = [
        inputs.tokens(rows) for rows in order.split(size)[: math.ceil(_TIMED_TOKENS / (size * length))]
    ]
    tokens = sum(int(batch.attention_mask.sum()) for batch in batches)

    def per_text(work: Callable[[int], torch.Tensor]) -> float:
        work(0).item()  # to warm up. Reading a value waits for a GPU
        started = time.perf_counter()
        for index in range(len(batches)):
            work(index).item()
        return _OVERHEAD * length * (time.perf_counter() - started) / tokens

    def train(index: int) -> torch.Tensor:
        loss = student(batches[index], output_hidden_states=True).logits.sum()
        loss.backward()
        return torch.as_tensor(loss)

    teach = torch.no_grad()(lambda index: network(batches[index], output_hidden_states=True).logits.sum())
    return Rates(per_text(teach), per_text(train))


def usual_epochs(texts: int) -> int:
    return min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, round(_TEXTS_SEEN / texts)))


def fit_into(seconds: float, rates: Rates, texts: int) -> tuple[int, int] | None:
    """Returns the texts and the epochs that take at most that long, or None if too few texts would."""
    texts = min(texts, int(seconds / rates.seconds(1, _EPOCHS_BEFORE_MORE_TEXTS)))
    if texts < FEWEST_TEXTS // 2:
        return None
    return texts, min(usual_epochs(texts), int((seconds / texts - rates.teacher) / rates.student + 1e-9))


def least_seconds(rates: Rates) -> float:
    """Returns the time that `fit_into` needs at least."""
    return rates.seconds(FEWEST_TEXTS, _EPOCHS_BEFORE_MORE_TEXTS)
