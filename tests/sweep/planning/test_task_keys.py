"""A `task.` key has an effect, or the user is told."""

import pytest

from tests.support.tiny import reviews, write_csv


@pytest.fixture
def table(tmp_path):
    return "task=table", f"task.train={write_csv(tmp_path / 'train.csv', reviews(40))}"


@pytest.mark.parametrize(
    ("task", "key", "remedy"),
    [
        ("glue/sst2", "+task.dev_share=0.1", "max_eval"),
        ("glue/sst2", "+task.augment_copies=3", "augmentation.copies"),
        ("glue/sst2", "task.hub.id=a/b", "data_dir=null"),
        ("squad", "+task.span.null_threshold=1", "task=squad_v2"),
        ("table", "task.sheet=May", "train.csv"),
        ("table", "task.decimal=.", "task.kind=regression"),
    ],
)
def test_a_key_that_no_run_reads_is_refused(bench, table, task, key, remedy):
    message = bench.refusal(*(table if task == "table" else [f"task={task}"]), key)
    assert f"{key.lstrip('+').partition('=')[0]} would have no effect" in message
    assert remedy in message


def test_a_share_beside_a_dev_file_is_warned_of_unless_one_point_uses_it(bench, table, tmp_path):
    dev = write_csv(tmp_path / "dev.csv", reviews(6, seed=1))
    (warning,) = bench.plan(*table, "task.dev_share=0.25", f"task.dev={dev}").warnings
    assert warning.startswith("task.dev_share will have no effect")
    plan = bench.plan(*table, "task.dev_share=0.25", f"task.dev=null,{dev}", "max_train=35")
    assert plan.warnings == []
    assert [note for note in plan.notes if note.startswith("rows in use")] == [
        "rows in use: 30 train, 10 dev, with max_train=35",
        "rows in use: 35 train, 6 dev, with max_train=35",
    ]
