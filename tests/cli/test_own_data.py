"""From a user's table to a trained student."""

import pytest

from tests.support.launching import same_weights
from tests.support.tiny import reviews, write_csv


@pytest.fixture
def table(tmp_path):
    return "task=table", f"task.train={write_csv(tmp_path / 'train.csv', reviews(300))}"


def test_a_student_learns_a_table_and_the_columns_are_printed(bench, table):
    out = bench.launch(*table, "epochs=6", "lr=3e-3", "teacher.epochs=6").out
    (run,) = bench.students()
    assert "text 'text', label 'label'" in out
    assert (run.result["labels"], run.result["rows"]) == (["blame", "praise"], {"train": 270, "dev": 30})
    assert run.result["metrics"]["dev"]["accuracy"] > 0.8


def test_the_test_split_is_scored_but_changes_nothing(bench, table, tmp_path):
    flipped = [(text, "blame" if label == "praise" else "praise") for text, label in reviews(20, seed=1)]
    settings = (*table, "select=best", "epochs=3", "lr=3e-3")
    right, wrong = (
        bench.train(*settings, f"task.test={write_csv(tmp_path / 'test.csv', rows)}")
        for rows in (reviews(20, seed=1), flipped)
    )
    assert same_weights(right, wrong)
    assert sum(run.result["metrics"]["test"]["accuracy"] for run in (right, wrong)) == pytest.approx(1)
    assert len(right.predictions("test")["teacher_prediction"]) == 20
    assert not right.values("test/accuracy")


def test_rows_shared_by_train_and_dev_are_warned_of(bench, table, tmp_path):
    dev = write_csv(
        tmp_path / "dev.csv", [(text.upper(), label) for text, label in reviews(3)] + reviews(5, seed=1)
    )
    assert "3 rows of the 8 in dev" in bench.launch(*table, f"task.dev={dev}", "dry_run=true").err
    assert not bench.launch(*table, "dry_run=true").err


def test_a_moved_and_resaved_file_finds_the_same_run(bench, table, tmp_path):
    other = write_csv(tmp_path / "Excel (2).csv", reviews(300), ("Text", "Label"), "utf-8-sig", delimiter=";")
    assert bench.plan(*table).id == bench.plan("task=table", f"task.train='{other}'").id


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task=table"], "task.train is not set"),
        (["task.train=a.csv"], "Add task=table"),
        (["task=table", "task.trian=a.csv"], "Did you mean train?"),
        (["task=table", "task.train=a.csv", "task.encoding=klingon"], "task.encoding=klingon"),
        (["task=squad", "task.span.stride=0"], "task.span.stride=0"),
    ],
)
def test_a_slip_in_the_keys_is_refused(bench, overrides, message):
    assert message in bench.refusal(*overrides)


def test_a_dry_run_plans_a_hub_table_without_the_hub(bench, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    out = bench.launch("task=table", "task.train=owner/unreachable", "dry_run=true").out
    assert "1 student runs" in out
    assert "Skipped checks" in out
