"""What the benchmark trains: randomly initialised models, on real rows or on rows of the same lengths."""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import transformers
from torch import Tensor

from kdbench.console import log
from kdbench.errors import UnavailableError
from kdbench.features import Tokens
from kdbench.models.metadata import load_metadata
from kdbench.models.sources import local_source, pin
from kdbench.tasks.config import DataSpec, FileLayout, TaskConfig
from kdbench.tasks.data import load_split, load_task
from kdbench.tasks.tokenization import SplitTokenizer
from kdbench.terms.catalog import BUILT_IN, TermSpec
from kdbench.training.data.sampler import StepSampler
from kdbench.training.settings import Hardware, Speed, TrainingConfig
from kdbench.training.spec import ModelSpec, RunContext, RunSpec, TeacherSpec

Size = Literal["base", "small", "tiny"]

BATCH_SIZE, MAX_LENGTH, TEMPERATURE = 32, 128, 4.0
# The teacher's layers, width and heads.
_SIZES = {"base": (12, 768, 12), "small": (6, 384, 12), "tiny": (4, 32, 2)}
_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_VOCABULARY = 30522
_QUANTILES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995, 1)


@dataclass(frozen=True)
class Corpus:
    """A task's training rows, as BERT's tokenizer sees them."""

    task: str
    folder: str
    text: tuple[str, ...]
    classes: tuple[str, str]  # as its files spell them
    lengths: tuple[int, ...]  # at the quantiles
    different_tokens: int


SST2 = Corpus(
    "glue/sst2",
    "glue/SST-2",
    ("sentence",),
    ("0", "1"),
    (3, 4, 6, 7, 8, 10, 13, 16, 20, 27, 33, 40, 48, 66),
    11_572,
)
QNLI = Corpus(
    "glue/qnli",
    "glue/QNLI",
    ("question", "sentence"),
    ("entailment", "not_entailment"),
    (14, 30, 35, 39, 43, 46, 50, 55, 61, 71, 81, 94, 117, 128),
    20_033,  # in 10,000 of its rows
)


@dataclass(frozen=True)
class Workload:
    """The run that the sides of a case all train."""

    spec: RunSpec  # hidden-state MSE and soft targets, for one epoch
    is_real: bool
    # Of the whole task. The few rows that are timed have a smaller one, which would flatter the optimiser.
    vocabulary: list[int]

    def batches(self) -> Callable[[int, int | None], Tokens]:
        """Returns a function that gives a step's tokens, padded to a length or else to their longest."""
        spec, cache = self.spec, self.spec.context.output_dir / "cache"
        assert spec.model.source is not None
        tokenizer = SplitTokenizer(
            load_metadata(spec.model.source, "bench").tokenizer, spec.training.max_length
        )
        inputs = tokenizer.stored(load_split(spec.data, "train", cache), spec.model.source.version, cache)
        rows = torch.arange(len(inputs))
        sampler = StepSampler(rows, rows, spec.training, {}, torch.device("cpu"))
        return lambda step, pad_to: inputs.tokens(sampler.at(step).batches[0].rows, pad_to)

    def warm_up(self, steps: int) -> list[int]:
        """Returns the steps to run before timing: the first, the fullest and the longest.

        After them, memory has reached its size.
        """
        batch = self.batches()
        masks = [batch(step, None).attention_mask for step in range(steps)]
        return [
            0,
            int(np.argmax([mask.sum() for mask in masks])),
            int(np.argmax([mask.numel() for mask in masks])),
        ]

    @property
    def vocabulary_ids(self) -> Tensor:
        return torch.tensor(self.vocabulary)


def width_of(size: Size) -> int:
    return _SIZES[size][1]


def make_workload(
    corpus: Corpus,
    size: Size,
    rows: int,
    data_dir: Path | None,
    hardware: Hardware,
    speed: Speed,
    folder: Path,
) -> Workload:
    """Saves a random teacher and student under `folder`, and returns their run on `rows` training rows.

    The rows are made up, unless `data_dir` is given and BERT's tokenizer can be had.
    """
    tokenizer = _real_tokenizer() if data_dir else None
    is_real, cache = tokenizer is not None, folder / "outputs" / "cache"
    if tokenizer is None:
        words = [*_SPECIAL, *(f"w{number}" for number in range(len(_SPECIAL), _VOCABULARY))]
        tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
        data_dir = _write_rows(corpus, rows, folder / "data")
    files = FileLayout(
        folder=corpus.folder, text=corpus.text, splits={"train": "train.tsv", "dev": "dev.tsv"}
    )
    task = TaskConfig(name=corpus.task, labels=corpus.classes, metrics=("accuracy",), files=files)
    data = DataSpec(task=task, data_dir=data_dir, max_train=rows, max_eval=BATCH_SIZE)
    vocabulary = list(range(corpus.different_tokens))
    if is_real:
        whole = load_split(data.model_copy(update={"max_train": None}), "train", cache)
        vocabulary = SplitTokenizer(tokenizer, MAX_LENGTH).stored(whole, "whole", cache).vocabulary().tolist()

    layers, width, heads = _SIZES[size]
    teacher, student = (
        local_source(_save_model(folder / name, tokenizer, depth, width, heads), name)
        for name, depth in (("teacher", layers), ("student", layers // 2))
    )
    spec = RunSpec(
        role="student",
        method="bench",
        terms={
            "mse": TermSpec(
                target=BUILT_IN["mse"], weight=1, options={"layers": "uniform", "over_layers": "sum"}
            ),
            "soft": TermSpec(
                target=BUILT_IN["soft"], weight=1, options={"temperature": TEMPERATURE, "t_squared": False}
            ),
        },
        training=TrainingConfig(
            seed=0, lr=5e-5, epochs=1, batch_size=BATCH_SIZE, max_length=MAX_LENGTH, select="last"
        ),
        data=data,
        data_digest=load_task(data, cache).digest,
        model=ModelSpec(source=student),
        teacher=TeacherSpec(source=teacher, outputs=(0, 1)),
        context=RunContext(
            output_dir=cache.parent,
            command="kdbench bench",
            config={},
            label="bench",
            hardware=hardware,
            speed=speed,
        ),
    )
    return Workload(spec, is_real, vocabulary)


def _real_tokenizer() -> transformers.PreTrainedTokenizerBase | None:
    try:
        return load_metadata(pin("google-bert/bert-base-uncased", None, "bench"), "bench").tokenizer
    except UnavailableError:
        log.warning("BERT's tokenizer cannot be had, so the rows are made up, with the real ones' lengths.")
        return None


def _write_rows(corpus: Corpus, rows: int, root: Path) -> Path:
    rng, sides = np.random.default_rng(0), len(corpus.text)
    (root / corpus.folder).mkdir(parents=True)
    for split, count in (("train", rows), ("dev", BATCH_SIZE)):
        with (root / corpus.folder / f"{split}.tsv").open("w", newline="") as file:
            writer = csv.writer(file, delimiter="\t")
            writer.writerow([*corpus.text, "label"])
            for length in np.interp(rng.random(count), _QUANTILES, corpus.lengths).round().astype(int):
                # Zipf's law: ranks are even on a logarithmic scale.
                ranks = np.exp(
                    rng.uniform(
                        math.log(len(_SPECIAL) + 1), math.log(corpus.different_tokens), length - sides - 1
                    )
                )
                texts = (" ".join(f"w{int(rank)}" for rank in side) for side in np.array_split(ranks, sides))
                writer.writerow([*texts, rng.choice(corpus.classes)])
    return root


def _save_model(
    folder: Path, tokenizer: transformers.PreTrainedTokenizerBase, layers: int, width: int, heads: int
) -> Path:
    """Saves a randomly initialised BERT. Weights do not change a step's time, so none is downloaded."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(layers)
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    config = transformers.AutoConfig.for_model("bert", intermediate_size=4 * width, **sizes)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    torch.nn.init.normal_(model.classifier.bias, std=0.02)  # as in a trained head
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
