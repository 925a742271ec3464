"""Tables that have no labels, and tables whose columns are the teacher."""

import math
import random

import numpy as np
import pytest
from scipy.special import softmax

from kdbench.training.teachers import model as model_teacher
from tests.support import tiny

TEXTS = [text for text, _ in tiny.reviews(60)]


def on(file, *overrides):
    return ("task=table", f"task.train={file}", *overrides)


def lines(path, texts=TEXTS):
    path.write_text("\n".join(texts) + "\n")
    return path


def soft_labels(count=60):
    """Rows of a text, its class, and a teacher's probabilities of blame and of praise."""
    rng = random.Random(0)
    shares = [round(rng.uniform(0.55, 0.99), 2) for _ in range(count)]
    return [
        (
            text,
            label,
            *(round(p, 2) for p in ((1 - share, share) if label == "praise" else (share, 1 - share))),
        )
        for (text, label), share in zip(tiny.reviews(count), shares, strict=True)
    ]


def test_the_teacher_labels_the_texts_and_the_score_is_agreement(bench, ready, tmp_path, monkeypatch):
    passes, predict = [], model_teacher.predict_once
    monkeypatch.setattr(
        model_teacher,
        "predict_once",
        lambda _, rows, *rest: passes.append(len(rows)) or predict(_, rows, *rest),
    )
    finished = bench.launch(
        "-m", *ready, *on(lines(tmp_path / "a.txt"), "task.dev_share=0.5"), "seed=0,1", "report.enabled=true"
    )
    run = bench.students()[0]
    stored = run.predictions()
    assert run.result["labels"] == ["negative", "positive"]
    assert stored["label"] == stored["teacher_prediction"]
    assert run.result["metrics"] == {
        "dev": {"agreement": np.mean(np.equal(stored["prediction"], stored["label"]))}
    }
    assert len(passes) == 3  # over dev, in each job: the training texts' logits come from the cache
    report = (bench.output_dir / "report" / "results.md").read_text()
    assert "agreement" in report
    assert "accuracy" not in report + finished.out


def test_every_form_of_the_same_texts_gives_the_same_run(bench, ready, tmp_path):
    texts = [f"{text}, so" if number % 3 else text for number, text in enumerate(TEXTS)]
    files = [
        on(lines(tmp_path / "a.txt", texts)),
        on(tiny.write_csv(tmp_path / "b.csv", [[text] for text in texts], ["review"])),
        on(
            tiny.write_csv(
                tmp_path / "c.csv",
                [(n, text, "x", "y") for n, text in enumerate(texts)],
                ["id", "text", "from", "to"],
            )
        ),
        on(tiny.write_csv(tmp_path / "d.csv", [(text, "spam") for text in texts]), "task.labeled=false"),
    ]
    assert len({bench.plan(*ready, *words).students[0].spec.id for words in files}) == 1


def test_a_split_with_labels_gets_true_scores(bench, ready, tmp_path):
    test = tiny.write_csv(tmp_path / "test.csv", tiny.reviews(20, seed=1))
    words = on(lines(tmp_path / "a.txt"), f"task.test={test}", "method=finetune")
    assert "'blame' is none of the teacher's" in bench.refusal(*ready, *words)
    run = bench.train(*ready, *words, "teacher.labels=[blame,praise]")
    assert {split: list(scores) for split, scores in run.result["metrics"].items()} == {
        "dev": ["agreement"],
        "test": ["accuracy", "macro_f1"],
    }
    assert run.predictions("test")["label"] == [0, 1] * 10


def test_a_teacher_of_scores_is_matched_by_correlation(bench, tmp_path):
    teacher = tiny.save_fine_tuned(tmp_path / "scorer", ["LABEL_0"])
    run = bench.train("teacher=ready", f"teacher.checkpoint={teacher}", *on(lines(tmp_path / "a.txt")))
    stored = run.predictions()
    expected = np.corrcoef(stored["prediction"], stored["teacher_prediction"])[0, 1]
    assert run.result["metrics"]["dev"] == {"teacher_correlation": pytest.approx(expected)}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["teacher.finetune=true", "task.labeled=false"], "leaves no labels to fine-tune a teacher on"),
        (["task.metrics=[accuracy]"], "no split has labels"),
        (["task.labeled=false", "task.label=mood"], "task.label would have no effect"),
    ],
)
def test_what_needs_labels_is_refused(bench, ready, tmp_path, overrides, message):
    assert message in bench.refusal(*ready, *on(lines(tmp_path / "a.txt")), *overrides)


def test_two_columns_that_may_be_the_label_are_not_taken_for_none(bench, ready, tmp_path):
    file = tiny.write_csv(
        tmp_path / "a.csv", [(*row, "x") for row in tiny.reviews(20)], ["text", "category", "topic"]
    )
    assert "cannot tell which column has the label" in bench.refusal(*ready, *on(file))


TABLE = ("teacher=table", "teacher.checkpoint=null")


def test_a_tables_probabilities_teach_and_are_reported(bench, tmp_path):
    rows = soft_labels()
    file = tiny.write_csv(
        tmp_path / "a.csv",
        [(text, label, good, bad) for text, label, bad, good in rows],
        ["text", "label", "p_praise", "p_blame"],
    )
    finished = bench.launch(
        "-m", *TABLE, *on(file), "method=finetune,recommended", "alpha=0", "epochs=1", "report.enabled=true"
    )
    alone, taught = bench.students()
    stored = taught.predictions()
    assert np.allclose(
        softmax(stored["teacher_logits"], 1), [rows[row][2:] for row in stored["row"]], atol=1e-6
    )
    assert taught.result["teacher_metrics"]["dev"]["accuracy"] == 1
    assert taught.values("terms/soft")[0] > 0
    assert "teacher" not in alone.result
    assert "terms.cosine reads the teacher's layers" in finished.out
    assert "Warning" not in finished.err.replace("Warning: teacher.epochs", "")
    exported = bench.call("export", taught.folder, "--out", tmp_path / "out")
    assert (exported.status, "no smaller" in exported.err) == (0, False)
    assert "columns of a.csv" in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.parametrize(
    ("header", "cells", "overrides"),
    [
        (
            ["prediction", "probability_blame", "probability_praise"],
            lambda bad, good: ["praise", bad, good],
            [],
        ),
        (
            ["p_blame", "p_praise", "checked"],
            lambda bad, good: [f"{bad:.0%}", f"{good}".replace(".", ","), "yes"],
            [],
        ),
        (["logit_blame", "logit_praise"], lambda bad, good: [math.log(bad) + 3, math.log(good) + 3], []),
        (
            ["a", "b"],
            lambda bad, good: [50 * bad, 50 * good],
            ["teacher.columns=[a,b]", "teacher.values=probabilities", "teacher.labels=[blame,praise]"],
        ),
        (["sure"], lambda bad, good: [good], ["teacher.columns=[sure]", "teacher.labels=[blame,praise]"]),
    ],
)
def test_every_form_of_a_teachers_columns_gives_its_probabilities(bench, tmp_path, header, cells, overrides):
    rows = soft_labels()
    file = tiny.write_csv(
        tmp_path / "a.csv", [(text, *cells(bad, good)) for text, _, bad, good in rows], ["text", *header]
    )
    planned = bench.plan(*TABLE, *on(file), *overrides)
    (data,) = planned.planner.builder.inputs.rows_by_digest.values()
    assert (data.task.labels, data.task.metrics) == (("blame", "praise"), ("agreement",))
    assert np.allclose(
        softmax(data.train.teacher_logits, 1), [rows[row][2:] for row in data.train.rows], atol=1e-5
    )


def test_a_column_of_scores_teaches_rows_with_and_without_labels(bench, tmp_path):
    rows = [(text, 1000.5 + 50 * number, 1010 + 50 * number) for number, text in enumerate(TEXTS)]
    file = tiny.write_csv(tmp_path / "a.csv", rows, ["text", "label", "guess"])
    run = bench.train(*TABLE, *on(file), "teacher.columns=[guess]", "max_train=20", "task.unlabeled=rest")
    stored = run.predictions()
    assert np.allclose(np.subtract(stored["teacher_prediction"], stored["label"]), 9.5)
    assert run.values("terms/soft")[0] == pytest.approx(
        run.values("terms/task")[0], rel=0.1
    )  # both in standard units


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        ((0.9, 0.9), [], "line 4: the teacher's values are not probabilities"),
        ((0.5, ""), [], "line 4: the teacher's column 'p_praise' has ''"),
        ((0.5, 0.5), ["method=ckd"], "reads the teacher's layers"),
        ((0.5, 0.5), ["method=theseus"], "needs the teacher's weights"),
        ((0.5, 0.5), ["student=from_teacher", "student.checkpoint=null"], "needs the teacher's weights"),
        ((0.5, 0.5), ["teacher.columns=[p_blame,nope]"], "has no column 'nope'"),
        ((0.5, 0.5), ["teacher.labels=[bad,good]"], "do not match the task's classes"),
        ((0.5, 0.5), ["augment=true"], "no teacher's answers for new texts"),
    ],
)
def test_a_table_that_cannot_teach_is_refused(bench, tmp_path, change, overrides, message):
    rows = soft_labels()
    rows[2] = (*rows[2][:2], *change)
    file = tiny.write_csv(tmp_path / "a.csv", rows, ["text", "label", "p_blame", "p_praise"])
    assert message in bench.refusal(*TABLE, *on(file), *overrides)


@pytest.mark.parametrize(
    ("column", "at", "overrides"),
    [
        ("p_blame", 2, []),
        ("p_praise", 3, []),
        ("sure", 2, ["teacher.columns=[sure]", "teacher.labels=[praise,blame]"]),
    ],
)
def test_a_single_column_stands_for_its_own_class(bench, tmp_path, column, at, overrides):
    rows = soft_labels()
    file = tiny.write_csv(
        tmp_path / "a.csv", [(*row[:2], row[at]) for row in rows], ["text", "label", column]
    )
    (data,) = bench.plan(*TABLE, *on(file), *overrides).planner.builder.inputs.rows_by_digest.values()
    assert np.allclose(
        softmax(data.train.teacher_logits, 1), [rows[row][2:] for row in data.train.rows], atol=1e-5
    )
    if overrides:
        assert "do not match the task's classes" in bench.refusal(*TABLE, *on(file), overrides[0])


def test_large_scores_without_labels_are_standardised_for_a_table_and_for_a_runs_model(bench, tmp_path):
    rows = [(text, 1000 + 50 * number) for number, text in enumerate(TEXTS)]
    first = bench.train(
        *TABLE, *on(tiny.write_csv(tmp_path / "a.csv", rows, ["text", "guess"])), "teacher.columns=[guess]"
    )
    assert abs(np.mean(first.predictions()["prediction"]) - 2475) < 900
    second = bench.train(
        "teacher=ready", f"teacher.checkpoint={first.folder / 'model'}", *on(lines(tmp_path / "b.txt"))
    )
    assert second.result["score_scale"] == first.result["score_scale"]
    assert abs(np.mean(second.predictions()["prediction"]) - 2475) < 900


def test_a_spare_column_of_dev_is_no_label(bench, ready, tmp_path):
    file = tiny.write_csv(tmp_path / "a.csv", [(text, "2024-01-01") for text in TEXTS], ["text", "date"])
    (run,) = bench.plan(*ready, *on(file), f"task.dev={file}", "task.labeled=false").students
    assert run.spec.data.task.metrics == ("agreement",)
