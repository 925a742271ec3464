"""Scores of any scale are learnt, and all that is stored is in the user's units."""

import csv
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from kdbench.features import Batch
from kdbench.terms.knn import IntraClassKnn
from kdbench.training.score_scale import ScoreScale, rounding_warning, scale_of
from kdbench.training.setup import Setup
from tests.support import tiny
from tests.support.launching import same_weights
from tests.support.probes import adding

ROWS = [
    (text, (label == "praise") * 2 - 1 + random.Random(text).uniform(-0.1, 0.1))
    for text, label in tiny.reviews(64)
]
LEARNING = ("lr=3e-3", "epochs=18", "train.dropout=0", "log.score_every=99")


def table(folder, offset, spread):
    rows = [(" ".join(word for word in text.split() if word not in tiny.FILLER[1:]), y) for text, y in ROWS]
    path = tiny.write_csv(folder / f"scores{offset}.csv", [(text, offset + spread * y) for text, y in rows])
    return "task=table", f"task.train={path}", "task.kind=regression", "task.dev_share=0.25"


def error(stored, column="prediction"):
    return np.abs(np.subtract(stored[column], stored["label"])).mean()


def in_plain_transformers(run, path):
    with Path(path.partition("=")[2]).open(newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    folder, texts = run.folder / "model", [texts[row] for row in run.predictions()["row"]]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding=True, return_token_type_ids=False, return_tensors="pt"
    )
    return (
        transformers.AutoModelForSequenceClassification.from_pretrained(folder)(**inputs)
        .logits[:, 0]
        .tolist()
    )


@pytest.mark.parametrize(
    ("scores", "scale"),
    [
        ([0, 5], None),
        ([0.3, 0.6], None),
        ([1, 10], None),
        ([-1, 1], None),
        ([3, 3], None),
        ([0, 100], (50, 50)),
        ([-4000, 4000], (0, 4000)),
        ([0.001, 0.003], (0.002, 0.001)),
        ([8.9, 9.1], (9, 0.1)),
        ([99999, 100001], (100000, 1)),
        ([500, 500], (500, 1)),
    ],
)
def test_only_scores_of_an_unusual_size_get_a_scale(scores, scale):
    found = scale_of(np.float32(scores))
    assert (found and (found.offset, found.spread)) == scale


def test_scores_that_float32_cannot_tell_apart_get_a_warning():
    assert "Subtract 10000000.5 " in rounding_warning(np.float32([10000000.1, 10000000.7]))
    assert rounding_warning(np.float32([100000.1, 100000.7])) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "offset", "spread"),
    [("bert", 3e-8, 1e-8), ("xlm-roberta", -1e5, 2), ("gpt2", 2e4, 30), ("llama", 3000, 1500)],
)
def test_they_are_learnt_and_every_reader_gives_the_users_units(bench, tmp_path, family, offset, spread):
    student, task = tiny.save_encoder(tmp_path / "student", family, layers=1), table(tmp_path, offset, spread)
    run = bench.train(*task, "method=finetune", f"student.checkpoint={student}", *LEARNING)
    stored = run.predictions()
    assert error(stored) < 0.3 * spread
    assert in_plain_transformers(run, task[1]) == pytest.approx(stored["prediction"], abs=0.02 * spread)
    printed = csv.DictReader(bench.call("predict", run.folder, task[1].partition("=")[2]).out.splitlines())
    predicted = np.array([float(row["prediction"]) for row in printed])[stored["row"]]
    assert predicted == pytest.approx(stored["prediction"], abs=0.02 * spread)

    more = ("method=finetune", f"student.checkpoint={run.folder / 'model'}", "lr=1e-12")
    continued = bench.train(*task, *more).predictions()
    assert continued["prediction"] == pytest.approx(stored["prediction"], abs=0.02 * spread)


def test_a_head_that_can_hold_no_offset_is_refused_a_large_one(bench, tmp_path):
    student = tiny.save_encoder(tmp_path / "student", "llama", layers=1)
    assert "has no bias" in bench.refusal(*table(tmp_path, 5000, 1), f"student.checkpoint={student}")


@pytest.mark.slow
def test_a_teacher_teaches_in_standard_units_however_it_is_used(bench, toys, tmp_path, monkeypatch):
    tuning = (
        f"teacher.checkpoint={toys.student}",
        "teacher.lr=3e-3",
        "teacher.epochs=30",
        "teacher.train.dropout=0",
    )
    task = (*table(tmp_path, 50000, 100), "max_train=32")
    taught = (*task, *tuning, *LEARNING, "task.unlabeled=rest")
    run = bench.train(*taught)
    (teacher,), stored = bench.teachers(), run.predictions()
    assert run.result["teacher_cached"]
    assert max(error(stored), error(stored, "teacher_prediction")) < 30
    assert stored["teacher_prediction"] == pytest.approx(teacher.predictions()["prediction"], abs=0.02)

    taught, broken = (
        (*taught, "epochs=3", "select=best", *adding("Signal")),
        bench.elsewhere("broken"),
    )
    shutil.copytree(bench.output_dir, broken.output_dir)
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "5")
        patch.setenv("STOP_WITH", "SIGINT")
        assert broken.attempt(*taught).status
    best = broken.train(*taught)
    assert "resuming after step 5" in (best.folder / "run.log").read_text()
    assert same_weights(best, bench.train(*taught))
    assert in_plain_transformers(best, task[1]) == pytest.approx(best.predictions()["prediction"], abs=0.02)

    # A ready teacher's copy has nothing to learn from it, and mixed precision does not see the offset.
    ready = ("teacher=ready", f"teacher.checkpoint={teacher.folder / 'model'}", "hardware.precision=bf16")
    copied = ("student=from_teacher", "student.checkpoint=null", "train.dropout=0", "task.unlabeled=rest")
    (planned,) = bench.plan(
        *task, *ready, *copied, "+terms.teacher_head.weight=1", "+terms.teacher_head.project=auto"
    ).students
    with Setup.from_spec(planned.spec) as setup:
        step, sampler = setup.attach(setup.load_student())
        (batch,), values = sampler.at(0).batches, step(sampler.at(0))
    assert max(values["soft"], values["teacher_head"]) < 1e-3 < values["task"] < 0.2
    assert step.context.labels.abs().max() < 2
    assert_close(batch.labels, torch.from_numpy(planned.spec.score_scale.standard(batch.raw_labels.numpy())))


def test_knns_bins_are_in_the_users_units():
    scores, states = np.float32([5000.59, 5000.8, 5000.9, 5000.61]), torch.randn(2, 4, 3, 8)
    standard = torch.from_numpy(ScoreScale(offset=5000.7, spread=0.13).standard(scores))
    term, mask, rows = IntraClassKnn(bin_width=0.2), torch.ones(4, 3, dtype=torch.bool), torch.arange(4)
    binned = term.compare(*states, mask, Batch(rows, standard, torch.from_numpy(scores)))
    assert binned == term.compare(*states, mask, Batch(rows, torch.tensor([0, 2, 2, 1])))


def test_a_sigmoid_teacher_spans_the_scores_in_standard_units_too(bench, tmp_path):
    activation = {"activation_fn": "torch.nn.modules.activation.Sigmoid"}
    teacher = tiny.save_fine_tuned(
        tmp_path / "teacher", ["score"], layers=1, sentence_transformers=activation
    )
    (planned,) = bench.plan(
        *table(tmp_path, 3000, 1000), "teacher=ready", f"teacher.checkpoint={teacher}"
    ).students
    with Setup.from_spec(planned.spec) as setup:
        rows, (low, high) = torch.arange(8), planned.spec.teacher.sigmoid
        tokens, taught = (
            setup.teacher.live.inputs.tokens(rows),
            setup.teacher.live.runner.forward(rows).logits,
        )
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(teacher)
    scores = (
        low + (high - low) * plain(tokens.input_ids, tokens.attention_mask.long()).logits.detach().sigmoid()
    )
    assert_close(taught, torch.from_numpy(planned.spec.score_scale.standard(scores.numpy())))
