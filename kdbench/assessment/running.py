"""Loads a classifier's weights, and runs it on examples in the ways that their scoring asks for."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from tqdm import tqdm

from kdbench.assessment.classifiers import Classifier
from kdbench.console import log, progress_bar
from kdbench.errors import UserError
from kdbench.models.feature_model import FeatureModel
from kdbench.models.fresh_heads import head_biases, shows_training
from kdbench.models.heads import output_layer
from kdbench.models.loading import load_weights
from kdbench.models.sources import fetch
from kdbench.tasks.kinds.answers.base import Examples
from kdbench.tasks.kinds.answers.wording import untrained
from kdbench.tasks.kinds.base import TaskKind
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import ROWS_PER_BATCH
from kdbench.tasks.tokenization import SplitTokenizer, TokenizedSplit
from kdbench.training.evaluation import predict

_ROWS_TO_DECODE = 512
_BATCH_ROWS, _BATCH_TOKENS = 64, 4096
_ROWS_THAT_SHOW_TRAINING = (1, 256)  # most heads show it in their weights alone


@dataclass(frozen=True)
class LoadedClassifier:
    """A classifier with its weights on a device. It implements `AnsweringModel`."""

    classifier: Classifier
    network: FeatureModel
    examples: Examples

    @classmethod
    def load(cls, classifier: Classifier, examples: Examples, device: torch.device) -> "LoadedClassifier":
        """Loads the weights. Raises UserError if the head is missing, or was drawn at random and saved."""
        named, config = classifier.named, copy.deepcopy(classifier.metadata.config)
        classifier.metadata.require_head(head := examples.scoring.head(examples), named.key)
        folder = fetch(named.source, named.key)
        model, fresh = load_weights(getattr(transformers, head.auto_class), config, folder, named.name)
        if fresh:
            raise untrained(named.refusal, f"{fresh[0]} is not among its weights")
        loaded = cls(classifier, FeatureModel(model).to(device).eval(), examples)
        if not named.run:
            examples.scoring.require_training(loaded)
        return loaded

    @property
    def outputs(self) -> int:
        return self.classifier.outputs

    @property
    def order(self) -> tuple[int, ...]:
        return self.classifier.order(self.examples.classes)

    @property
    def gives_sigmoid(self) -> bool:
        return self.classifier.gives_sigmoid

    def require_trained_biases(self) -> None:
        if (biases := head_biases(self.network.model)) and not any(bias.any() for bias in biases):
            raise untrained(self.classifier.named.refusal, "its biases are as they start")

    def require_trained_head(self, targets: Callable[[Array], Array]) -> None:
        if any(self._shows_training(targets, count) for count in _ROWS_THAT_SHOW_TRAINING):
            return
        named, evidence = self.classifier.named, "its weights look like a fresh random draw"
        if head_biases(self.network.model):
            raise untrained(named.refusal, f"its biases are as they start, and {evidence}")
        log.warning(f"{named.key}: the head of {named.name} may never have been trained: {evidence}.")

    @torch.no_grad()
    def text_logits(self) -> tuple[Array, int]:
        classifier, examples, truncated = self.classifier, self.examples, 0
        texts = examples.rows.texts
        logits = np.empty((len(texts), classifier.outputs))
        with self._progress() as bar:
            for start in range(0, len(texts), ROWS_PER_BATCH):
                inputs = self._tokenize(texts[start : start + ROWS_PER_BATCH])
                truncated += round(inputs.truncated_share * len(inputs))
                for rows in _by_length(inputs):
                    logits[start + rows.numpy()] = self.network(inputs.tokens(rows)).logits.cpu().numpy()
                    bar.update(len(rows))
        if len(broken := np.flatnonzero(~np.isfinite(logits).all(1))):
            where = f"{examples.rows.scan.place} {examples.rows.numbers[broken[0]]}"
            raise classifier.named.refusal(f"gives outputs that are not finite ({where}). Train it again.")
        return logits, truncated

    def predictions(self, kind: TaskKind) -> tuple[list[Any], int]:
        classifier, texts, order = self.classifier, self.examples.rows.texts, self.order
        kind, truncated, answers = kind.as_saved(classifier.metadata.config, order), 0, []
        tokenizer = kind.tokenizer(classifier.metadata.tokenizer, classifier.max_length)
        with self._progress() as bar:
            for start in range(0, len(texts), _ROWS_TO_DECODE):
                inputs = tokenizer.in_memory(batch := texts[start : start + _ROWS_TO_DECODE])
                try:
                    logits = predict(self.network, inputs, show_progress=False)
                except UserError as error:
                    raise classifier.named.refusal(f"fails: {str(error).partition('. ')[0]}.") from error
                answers += kind.postprocess(batch, inputs, logits[:, order])["prediction"]
                truncated += round(inputs.truncated_share * len(inputs))
                bar.update(len(batch))
        return answers, truncated

    def _progress(self) -> "tqdm[Any]":
        name = self.classifier.named.key.lstrip("-")
        return progress_bar(f"scoring {name}", len(self.examples.rows.texts), unit="row")

    def _tokenize(self, texts: list[list[str]]) -> TokenizedSplit:
        return SplitTokenizer(self.classifier.metadata.tokenizer, self.classifier.max_length).in_memory(texts)

    @torch.no_grad()
    def _shows_training(self, targets: Callable[[Array], Array], count: int) -> bool:
        """Whether anything sets the head apart from a fresh one, on a sample of `count` rows."""
        model, texts, labels = self.network.model, self.examples.rows.texts, self.examples.labels
        sample = np.random.default_rng(0).permutation(len(texts))[:count]
        inputs, layer = self._tokenize([texts[row] for row in sample]), output_layer(model)
        entering: list[Tensor] = []
        read = torch.empty(len(sample), layer.in_features)
        with layer.register_forward_pre_hook(lambda _, given: entering.append(given[0].cpu())):
            for rows in _by_length(inputs):
                self.network(inputs.tokens(rows))
                states = entering.pop()
                if states.ndim == 3:  # every token, of which a decoder's head keeps the last
                    states = states[torch.arange(len(rows)), inputs.lengths[rows.numpy()] - 1]
                read[rows] = states
        wanted = None if labels is None else torch.tensor(targets(labels[sample]), dtype=torch.float32)
        return shows_training(model, layer, layer.weight.cpu(), read, wanted)


def _by_length(inputs: TokenizedSplit) -> Iterator[Tensor]:
    """Yields batches of row numbers, the longest texts first, so that little is padded."""
    order, start = np.argsort(-inputs.lengths, kind="stable"), 0
    while start < len(order):
        size = int(np.clip(_BATCH_TOKENS // inputs.lengths[order[start]], 1, _BATCH_ROWS))
        yield torch.from_numpy(order[start : start + size])
        start += size
