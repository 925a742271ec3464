"""Token classification: each word of a sentence has a tag."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from kdbench.features import HeadSpec
from kdbench.losses.margins import tag_margins
from kdbench.losses.soft import soft_target
from kdbench.tasks.kinds.base import DECIMALS, Predictions, Usage
from kdbench.tasks.kinds.entities import OUTSIDE, Entity, entities_of, marks_entities
from kdbench.tasks.kinds.lists import ListTask
from kdbench.tasks.kinds.tallies import Lists
from kdbench.tasks.kinds.word_windows import WordTokenizer
from kdbench.tasks.kinds.words import Sentence
from kdbench.tasks.metrics import Array
from kdbench.tasks.readers.rows import COLUMNS
from kdbench.tasks.split import Split
from kdbench.tasks.tokenization import SplitTokenizer, TokenizedSplit

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

IGNORED = -100  # the label of a token that is no word's first piece
_WORDS = "words"  # the column of where each word of a text starts and ends
_LEAST_LOGIT = -1e8  # of a real token: a pad's are -1e9
_ENTITIES = pa.list_(
    pa.struct(
        {
            "type": pa.string(),
            "text": pa.string(),
            "start": pa.int64(),
            "end": pa.int64(),
            "probability": pa.float64(),
        }
    )
)
_TAGS_DESCRIBED = 40


class Tagging(ListTask):
    """A task whose inputs are windows of a sentence, and whose predictions are each word's tag, by name.

    The logits are [B, C, N]. The labels are [B, W], where W is the length of the longest training input.
    """

    row_columns = COLUMNS | {_WORDS: pa.list_(pa.list_(pa.int32())), "tags": pa.list_(pa.int16())}
    input_columns = ("texts", _WORDS)
    uses_windows = True
    can_augment = False
    counted_unit = "words"

    @property
    def head(self) -> HeadSpec:
        return HeadSpec("AutoModelForTokenClassification", None, self.classes, self.classes, per_token=True)

    def tokenizer(self, base: "PreTrainedTokenizerBase", max_length: int) -> SplitTokenizer:
        return WordTokenizer(base, max_length)

    def class_counts(self, split: Split) -> tuple[Array, int]:
        tags = _flat(split.table["tags"])
        return np.bincount(tags, minlength=len(self.classes)), len(tags)

    def starting_bias(self, train: Split) -> Array | None:
        """Returns the log of each tag's share, so that no steps go into learning that most words are O."""
        (counts, words), weights = self.class_counts(train), self.class_weights(train)
        bias = np.log((counts + 0.5) * (1 if weights is None else weights))
        return bias - bias.mean() if words else None

    def first_unlabeled(self, split: Split, inputs: TokenizedSplit) -> int:
        first_example = super().first_unlabeled(split, inputs)
        return int(np.searchsorted(inputs.table["example"].to_numpy(), first_example))

    def labels(self, split: Split, inputs: TokenizedSplit, teacher_logits: Array | None) -> Tensor:
        tags = _flat(inputs.table["tags"])
        if split.teacher_lists:
            ids = {name: index for index, name in enumerate(self.classes)}
            tags = np.array([ids[tag] for tag in chain.from_iterable(split.teacher_lists)])
        if teacher_logits is not None:  # [tokens, C]: the windows end to end
            rest = inputs.table[self.first_unlabeled(split, inputs) :]
            tags = np.concatenate([tags, teacher_logits[_first_pieces(rest)].argmax(1)])
        windows = np.repeat(np.arange(len(inputs)), _sizes(inputs.table["firsts"]))
        labels = np.full((len(inputs), inputs.lengths.max()), IGNORED, dtype=np.int16)
        # Backwards, so that a token which holds several words has the first one's tag.
        labels[windows[::-1], _flat(inputs.table["firsts"])[::-1]] = tags[::-1]
        return torch.from_numpy(labels)

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the mean cross-entropy of the batch's words."""
        tags = functional.pad(labels.long(), (0, logits.shape[2] - labels.shape[1]), value=IGNORED).flatten()
        total = functional.cross_entropy(logits.mT.flatten(0, 1), tags, weights, reduction="sum")
        return total / (tags != IGNORED).sum()

    def soft_loss(self, student: Tensor, teacher: Tensor, temperature: float, t_squared: bool) -> Tensor:
        """Returns the mean over all real tokens, since `transformers.pipeline` reads later pieces too."""
        is_real = student[:, 0] > _LEAST_LOGIT  # [B, N]. At a pad both are uniform, which adds nothing
        return soft_target(student.mT, teacher.mT, temperature, t_squared) / is_real.float().mean()

    def postprocess(self, texts: Iterable[list[str]], inputs: TokenizedSplit, logits: Array) -> Predictions:
        table = inputs.table
        by_word = np.asarray(logits[_first_pieces(table)], dtype=np.float32)  # [words, C]
        sizes = np.bincount(table["example"].to_numpy(), _sizes(table["firsts"])).astype(np.int32)
        edges = [0, *sizes.cumsum().tolist()]
        tags = [self.classes[index] for index in by_word.argmax(1).tolist()]
        sureness = softmax(by_word.astype(float), 1).max(1)
        starts, ends = (_flat(table[name]).tolist() for name in ("starts", "ends"))
        words, entities = [], []
        for (text,), (first, last) in zip(texts, pairwise(edges), strict=True):
            words.append([text[starts[at] : ends[at]] for at in range(first, last)])
            entities.append(
                [
                    {
                        "type": name,
                        "text": text[starts[first + start] : ends[first + end - 1]],
                        "start": starts[first + start],
                        "end": ends[first + end - 1],
                        "probability": round(float(sureness[first + start : first + end].mean()), DECIMALS),
                    }
                    for name, start, end in self._entities(tags[first:last])
                ]
            )
        rows = pa.FixedSizeListArray.from_arrays(by_word.ravel(), len(self.classes))
        return {
            "prediction": [tags[first:last] for first, last in pairwise(edges)],
            "logits": pa.ListArray.from_arrays(edges, rows),
            "words": words,
            "entities": pa.array(entities, _ENTITIES),
        }

    def logits_column(self, logits: Any) -> pa.Array:
        return logits  # it is a list of each word's already

    def stored_logits(self, column: list[Any]) -> Array:
        return super().stored_logits([*chain.from_iterable(column)])

    def _entities(self, tags: Sequence[str]) -> list[Entity]:
        """Returns a sentence's entities. With tags such as parts of speech, each word but an O is one."""
        if marks_entities(self.classes):
            return entities_of(tags)
        return [Entity(tag, at, at + 1) for at, tag in enumerate(tags) if tag != OUTSIDE]

    def marks(self, answers: Lists) -> Array:
        return np.asarray(np.array([*chain.from_iterable(answers)])[:, None] == np.array(self.classes))

    def texts(self, split: Split) -> list[list[str]]:
        rows = zip(split.values("texts"), split.values(_WORDS), strict=True)
        return [[Sentence.from_bounds(text, bounds)] for (text,), bounds in rows]

    def _own_lists(self, split: Split) -> list[list[Any]]:
        return [[self.classes[index] for index in tags] for tags in split.values("tags")]

    def class_tallies(self, labels: Lists, predictions: Lists) -> dict[str, Array]:
        found: dict[str, Array] = defaultdict(lambda: np.zeros(3, np.int64))
        for pair in zip(labels, predictions, strict=True):
            true, said = (set(self._entities(tags)) for tags in pair)
            for which, entities in enumerate((true & said, said, true)):
                for entity in entities:
                    found[entity.type][which] += 1
        return dict(sorted(found.items()))

    def answer_margins(self, logits: Tensor, mask: Tensor) -> Tensor:
        return tag_margins(logits, mask)

    def compare_logits(self, student: Tensor, teacher: Tensor) -> tuple[float, float | None]:
        """Counts agreement only where either model sees an entity, since nearly all tokens are outside."""
        error, agreement = super().compare_logits(student, teacher)
        if OUTSIDE not in self.classes:
            return error, agreement
        said, true, outside = student.argmax(1), teacher.argmax(1), self.classes.index(OUTSIDE)
        marked = int((said != outside).sum() + (true != outside).sum())
        return error, 2 * int(((said == true) & (true != outside)).sum()) / marked if marked else 1.0

    @property
    def prediction_columns(self) -> dict[str, Any]:
        return {"prediction": _ENTITIES, "words": pa.list_(pa.string()), "word_tags": pa.list_(pa.string())}

    def prediction_rows(self, predictions: Predictions, spread: float) -> list[list[Any]]:
        columns = predictions["entities"].to_pylist(), predictions["words"], predictions["prediction"]
        return list(map(list, zip(*columns, strict=True)))

    @property
    def usage(self) -> Usage:
        tokens = "tokenizer.convert_ids_to_tokens({}.input_ids[0].tolist())"
        return Usage(
            pipeline_tag="token-classification",
            output=f"a tag for each word: {', '.join(self.classes)}",
            texts='"A text."',
            truncation="True",
            read_output=(
                "tags = [model.config.id2label[index] for index in output.logits[0].argmax(1).tolist()]\n"
                f"print(list(zip({tokens.format('inputs')}, tags)))"
            ),
            read_onnx_output=(
                "names = AutoConfig.from_pretrained(folder).id2label\n"
                "tags = [names[index] for index in outputs[0][0].argmax(1).tolist()]\n"
                f"print(list(zip({tokens.format('encoded')}, tags)))"
            ),
            note=(
                "A word's tag is that of its first piece, so give `transformers.pipeline` "
                '`aggregation_strategy="first"`. `kdbench predict` also covers a long text with windows.'
            ),
        )

    def describe_label(self, label: Any) -> str:
        if not marks_entities(self.classes):
            return " ".join(label[:_TAGS_DESCRIBED]) + " ..." * (len(label) > _TAGS_DESCRIBED)
        found = (
            f"{name} (word {end})" if end == start + 1 else f"{name} (words {start + 1}-{end})"
            for name, start, end in entities_of(label)
        )
        return ", ".join(found) or "(no entity)"

    def constant_prediction(self, predictions: Sequence[Any], labels: Sequence[Any]) -> str | None:
        tags = set(chain.from_iterable(predictions))
        return f"one tag, {tags.pop()!r}" if len(tags) == 1 else None


def _flat(column: pa.ChunkedArray) -> Array:
    """Returns a column's lists end to end. A null adds nothing."""
    return np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks])


def _sizes(column: pa.ChunkedArray) -> Array:
    return np.concatenate([chunk.value_lengths().to_numpy() for chunk in column.chunks], dtype=np.int64)


def _first_pieces(windows: pa.Table) -> Array:
    """Returns where each word's first piece lies among the windows' tokens end to end, [words]."""
    lengths = _sizes(windows["ids"])
    return np.asarray(
        np.repeat(lengths.cumsum() - lengths, _sizes(windows["firsts"])) + _flat(windows["firsts"])
    )
