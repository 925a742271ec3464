"""The metrics on lists against seqeval and scikit-learn, and their bootstrap against a literal one."""

import random

import numpy as np
import pyarrow as pa
import pytest
from seqeval import metrics as seqeval
from seqeval.metrics.sequence_labeling import get_entities
from sklearn import metrics as sklearn

from kdbench.report.stats.bootstrap import Resamples
from kdbench.tasks.kinds.entities import entities_of
from kdbench.tasks.kinds.packed_answers import packed, unpacked
from kdbench.tasks.kinds.resampling import bootstrap_inputs, gives_one_answer, largest_class, score_guess
from kdbench.tasks.kinds.tallies import score_lists
from kdbench.tasks.kinds.thresholds import tune_thresholds

TYPES = ["PER", "LOC", "creative-work"]


def spelt(scheme, rng):
    """A valid sentence of a scheme, and its entities."""
    tags, entities = [], []
    for _ in range(rng.randint(1, 6)):
        if rng.random() < 0.4:
            tags.append("O")
            continue
        name, size = rng.choice(TYPES), rng.randint(1, 3)
        first = "B" if scheme != "IOB1" or (tags and tags[-1][2:] == name) else "I"
        prefixes = [first, *"I" * (size - 1)]
        if scheme in ("BIOES", "BILOU"):
            last, alone = ("E", "S") if scheme == "BIOES" else ("L", "U")
            prefixes[-1] = last if size > 1 else alone
        entities.append((name, len(tags), len(tags) + size))
        tags += [f"{prefix}-{name}" for prefix in prefixes]
    return tags, entities


@pytest.mark.parametrize("scheme", ["IOB1", "IOB2", "BIOES", "BILOU"])
def test_each_scheme_gives_back_its_entities(scheme):
    rng = random.Random(0)
    for tags, entities in (spelt(scheme, rng) for _ in range(300)):
        assert entities_of(tags) == entities


@pytest.mark.parametrize(("scheme", "prefixes"), [("IOB1", "BI"), ("IOB2", "BI"), ("BIOES", "BIES")])
def test_entity_f1_is_seqevals_also_for_tags_that_break_the_scheme(scheme, prefixes):
    rng = random.Random(1)
    any_tag = ["O", *prefixes, *(f"{prefix}-{name}" for prefix in prefixes for name in TYPES)]
    for _ in range(100):
        gold, noise = [spelt(scheme, rng)[0] for _ in range(rng.randint(1, 8))], rng.random()
        said = [[rng.choice(any_tag) if rng.random() < noise else tag for tag in tags] for tags in gold]
        assert score_lists("entity_f1", gold, said) == pytest.approx(
            seqeval.f1_score(gold, said, zero_division=0)
        )
        assert score_lists("accuracy", gold, said) == pytest.approx(seqeval.accuracy_score(gold, said))
        assert [(name, start, end - 1) for name, start, end in entities_of(said[0])] == get_entities(said[0])


def marks(seed, rows=40):
    return (np.random.default_rng(seed).random((rows, 5)) < [0.6, 0.3, 0.1, 0.02, 0]).astype(int)


def by_library(metric, gold, said):
    if metric == "entity_f1":
        return seqeval.f1_score(list(gold), list(said))
    if metric == "accuracy":
        return sklearn.accuracy_score(gold, said)
    return sklearn.f1_score(gold, said, average=metric.removesuffix("_f1"), zero_division=0)


@pytest.mark.parametrize("metric", ["micro_f1", "macro_f1", "accuracy"])
def test_the_metrics_of_several_labels_are_scikit_learns(metric):
    for seed in range(10):
        gold, said = marks(seed), marks(seed + 100)
        assert score_lists(metric, gold.tolist(), said.tolist()) == pytest.approx(
            by_library(metric, gold, said)
        )


@pytest.mark.parametrize("metric", ["entity_f1", "micro_f1", "macro_f1"])
def test_a_resample_scores_as_its_rows_would_and_survives_collecting(metric):
    gold, said = marks(0).tolist(), marks(1).tolist()
    if metric == "entity_f1":
        rng = random.Random(0)
        gold = [spelt("IOB2", rng)[0] for _ in range(40)]
        said = [[tag if rng.random() < 0.8 else "I-PER" for tag in tags] for tags in gold]
    table = unpacked(packed(pa.table({"label": gold, "prediction": said})))
    name, labels, tallies = bootstrap_inputs({}, metric, [table])
    resamples = Resamples(name, labels)
    for column, score in enumerate(resamples.scores(tallies)[0, :5]):
        rows = np.repeat(np.arange(40), resamples.counts[:, column].astype(int))
        assert score == pytest.approx(by_library(metric, [gold[r] for r in rows], [said[r] for r in rows]))


def test_two_models_that_find_nothing_agree_but_score_nothing():
    nothing = [["O", "O"]]
    assert (
        score_lists("entity_agreement", nothing, nothing),
        score_lists("entity_f1", nothing, nothing),
    ) == (1, 0)


def test_collapse_and_the_largest_class_go_by_words_or_by_rows():
    tags, sets = pa.array([["O", "B-x"], ["O", "O", "O"]]), pa.array([[0, 1], [1, 1], [0, 1]])
    assert gives_one_answer(pa.array([["O"], ["O", "O"]]))
    assert gives_one_answer(pa.array([[0, 1], [0, 1]]))
    assert not gives_one_answer(tags)
    assert not gives_one_answer(sets)
    assert (largest_class(tags, ["B-x", "O"]), largest_class(sets, "ab")) == (1, 1)
    assert score_guess(1, tags, ["B-x", "O"], ["entity_f1", "accuracy"]) == {"entity_f1": 0, "accuracy": 0.8}
    assert score_guess(1, sets, "ab", ["micro_f1", "macro_f1"]) == {"micro_f1": 6 / 7, "macro_f1": 0.5}


def test_thresholds_are_shared_but_for_macro_f1_on_labels_with_enough_rows():
    gold = np.stack([np.arange(60) % 2, np.arange(60) % 3 == 0, np.arange(60) == 1], 1)
    chances = np.where(gold, [0.3, 0.9, 0.99], [0.2, 0.8, 0.95])
    shared, own = (tune_thresholds(metric, gold, chances) for metric in ("micro_f1", "macro_f1"))
    best = max(by_library("micro_f1", gold, chances >= candidate) for candidate in np.arange(1, 100, 7) / 100)
    assert len(set(shared)) == 1
    assert by_library("micro_f1", gold, chances >= shared) >= best
    assert ((chances >= own) == gold)[:, :2].all()
    assert own.tolist() == [0.3, 0.81, 0.3]  # one row does not make a threshold
