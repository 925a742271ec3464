"""Loads a classifier's weights, and runs it on examples. E examples, C classes."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from kdbench.assessment.classifiers import Classifier, untrained
from kdbench.assessment.examples import Examples
from kdbench.console import log, progress_bar
from kdbench.models.feature_model import FeatureModel
from kdbench.models.fresh_heads import head_biases, shows_training
from kdbench.models.heads import output_layer
from kdbench.models.loading import load_weights
from kdbench.models.sources import fetch
from kdbench.tasks.metrics import Array
from kdbench.tasks.split import ROWS_PER_BATCH
from kdbench.tasks.tokenization import SplitTokenizer, TokenizedSplit

_BATCH_ROWS, _BATCH_TOKENS = 64, 4096
_ROWS_THAT_SHOW_TRAINING = (1, 256)  # most heads show it in their weights alone


@dataclass(frozen=True)
class LoadedClassifier:
    """A classifier with its weights on a device."""

    classifier: Classifier
    network: FeatureModel

    @classmethod
    def load(cls, classifier: Classifier, examples: Examples, device: torch.device) -> "LoadedClassifier":
        """Loads the weights. Raises UserError if the head is missing, or was drawn at random and saved."""
        named, config = classifier.named, copy.deepcopy(classifier.metadata.config)
        folder = fetch(named.source, named.key)
        model, fresh = load_weights(AutoModelForSequenceClassification, config, folder, named.name)
        if fresh:
            raise untrained(named, f"{fresh[0]} is not among its weights")
        loaded = cls(classifier, FeatureModel(model).to(device).eval())
        if not (named.run or any(loaded._shows_training(examples, n) for n in _ROWS_THAT_SHOW_TRAINING)):
            evidence = "its weights look like a fresh random draw"
            if head_biases(model):
                raise untrained(named, f"its biases are as they start, and {evidence}")
            log.warning(f"{named.key}: the head of {named.name} may never have been trained: {evidence}.")
        return loaded

    @torch.no_grad()
    def answer(self, examples: Examples) -> tuple[Array, int]:
        """Returns the probabilities [E, C] of the examples' classes, or scores [E, 1].

        The second value counts the rows that were cut.
        """
        classifier, texts, truncated = self.classifier, examples.rows.texts, 0
        logits = np.empty((len(texts), classifier.outputs))
        with progress_bar(f"scoring {classifier.named.key.lstrip('-')}", len(texts), unit="row") as bar:
            for start in range(0, len(texts), ROWS_PER_BATCH):
                inputs = self._tokenize(texts[start : start + ROWS_PER_BATCH])
                truncated += round(inputs.truncated_share * len(inputs))
                for rows in _by_length(inputs):
                    logits[start + rows.numpy()] = self.network(inputs.tokens(rows)).logits.cpu().numpy()
                    bar.update(len(rows))
        if len(broken := np.flatnonzero(~np.isfinite(logits).all(1))):
            where = f"{examples.rows.scan.place} {examples.rows.numbers[broken[0]]}"
            raise classifier.named.refusal(f"gives outputs that are not finite ({where}). Train it again.")
        if classifier.classes is None:
            return expit(logits) if classifier.gives_sigmoid else logits, truncated
        if classifier.outputs == 1:
            logits = np.concatenate([np.zeros_like(logits), logits], 1)
        return softmax(logits, 1)[:, classifier.order(examples.classes)], truncated

    def _tokenize(self, texts: list[list[str]]) -> TokenizedSplit:
        return SplitTokenizer(self.classifier.metadata.tokenizer, self.classifier.max_length).in_memory(texts)

    @torch.no_grad()
    def _shows_training(self, examples: Examples, count: int) -> bool:
        """Whether anything sets the head apart from a fresh one, on a sample of `count` rows."""
        model, texts = self.network.model, examples.rows.texts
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
        targets = None
        if examples.labels is not None:
            labels = examples.labels[sample, None]
            if self.classifier.outputs > 1:
                labels = labels == np.argsort(self.classifier.order(examples.classes))
            targets = torch.tensor(labels, dtype=torch.float32)
        return shows_training(model, layer, layer.weight.cpu(), read, targets)


def _by_length(inputs: TokenizedSplit) -> Iterator[Tensor]:
    """Yields batches of row numbers, the longest texts first, so that little is padded."""
    order, start = np.argsort(-inputs.lengths, kind="stable"), 0
    while start < len(order):
        size = int(np.clip(_BATCH_TOKENS // inputs.lengths[order[start]], 1, _BATCH_ROWS))
        yield torch.from_numpy(order[start : start + size])
        start += size
