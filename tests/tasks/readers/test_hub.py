"""The hub's path, through `datasets` on local folders in the hub's schema."""

import datasets
import numpy as np
import pytest
import yaml

from kdbench.errors import UserError
from kdbench.tasks.data import load_split, load_task
from kdbench.training.execute import execute
from tests.support.tasks import glue
from tests.support.tiny import reviews

NLI = ["entailment", "neutral", "contradiction"]
PAIR = ["sentence1", "sentence2"]
# Each config's text columns and class names, as the card of nyu-mll/glue gives them.
CARD = {
    "cola": (["sentence"], ["unacceptable", "acceptable"]),
    "sst2": (["sentence"], ["negative", "positive"]),
    "mrpc": (PAIR, ["not_equivalent", "equivalent"]),
    "stsb": (PAIR, None),
    "qqp": (["question1", "question2"], ["not_duplicate", "duplicate"]),
    "mnli": (["premise", "hypothesis"], NLI),
    "qnli": (["question", "sentence"], ["entailment", "not_entailment"]),
    "rte": (PAIR, ["entailment", "not_entailment"]),
    "wnli": (PAIR, ["not_entailment", "entailment"]),
}


def publish(folder, name, texts, labels, classes):
    columns = CARD[name][0]
    kinds = ["_matched", "_mismatched"] if name == "mnli" else [""]
    splits = ["train", *(split + kind for split in ("validation", "test") for kind in kinds)]
    label = datasets.ClassLabel(names=classes) if classes else datasets.Value("float32")
    features = datasets.Features(dict.fromkeys(columns, datasets.Value("string")) | {"label": label})
    for split in splits:
        rows = dict(zip(columns, zip(*texts, strict=True), strict=True))
        rows["label"] = [-1] * len(labels) if split.startswith("test") else labels
        datasets.Dataset.from_dict(rows, features).to_parquet(folder / name / f"{split}.parquet")
    files = [{"split": split, "path": f"{name}/{split}.parquet"} for split in splits]
    card = yaml.safe_dump({"configs": [{"config_name": name, "data_files": files}]})
    (folder / "README.md").write_text(f"---\n{card}---\n")
    return glue(name, hub_id=folder)


@pytest.mark.parametrize("name", CARD)
def test_reads_every_task(name, tmp_path):
    columns, classes = CARD[name]
    texts = [[f"{column} {row}" for column in columns] for row in range(3)]
    spec = publish(tmp_path / "hub", name, texts, [1, 0, 1], classes)
    data = load_task(spec, tmp_path)

    assert list(data.scored) == (["dev", "dev_mismatched"] if name == "mnli" else ["dev"])
    for split in data.splits.values():
        assert list(split.values("texts")) == texts
        assert split.labels.tolist() == [1, 0, 1]
    assert np.isnan(load_split(spec, "test", tmp_path).labels).all()


@pytest.mark.parametrize("name", ["sst2", "stsb"])
def test_the_same_rows_have_one_digest_from_either_source(name, toys, tmp_path):
    local = load_split(glue(name, toys.data), "train", tmp_path)
    labels = local.labels.astype(int).tolist()
    spec = publish(tmp_path / "hub", name, list(local.values("texts")), labels, CARD[name][1])
    assert load_split(spec, "train", tmp_path).digest == local.digest


def test_classes_are_matched_by_name(tmp_path):
    spec = publish(tmp_path / "hub", "mnli", [["a", "b"]] * 3, [0, 1, 2], NLI[::-1])
    assert load_split(spec, "train", tmp_path).labels.tolist() == [2, 1, 0]


def test_other_classes_are_refused(tmp_path):
    spec = publish(tmp_path / "hub", "sst2", [["a"]], [0], ["cat", "dog"])
    with pytest.raises(UserError, match=r"task\.labels.*cat"):
        load_task(spec, tmp_path)


@pytest.mark.parametrize("task", ["glue/sst2", "table"])
def test_a_job_reads_the_rows_that_planning_stored(bench, tmp_path, monkeypatch, task):
    hub = tmp_path / "hub"
    publish(hub, "sst2", [[text] for text, _ in reviews(20)], [0, 1] * 10, CARD["sst2"][1])
    keys = [f"task.hub.id={hub}"]
    if task == "table":
        keys = [f"task.train={hub}", f"task.dev={hub}", f"task.unlabeled={hub}:test", "task.config=sst2"]
    plan = bench.plan(f"task={task}", *keys, "data_dir=null")
    monkeypatch.setattr("kdbench.tasks.readers.hub.load_splits", lambda *_: pytest.fail("it asked the hub"))
    assert [execute(run.spec) for run in plan.runs] == [None, None]


def test_planning_notices_that_the_hubs_rows_have_changed(tmp_path):
    for label in (0, 1):
        spec = publish(
            tmp_path / "hub", "sst2", [["a"]] * (1 + label), [label] * (1 + label), CARD["sst2"][1]
        )
        for is_planned in (False, True):
            assert load_split(spec, "train", tmp_path, is_planned).labels[0] == label


def test_a_data_set_with_a_script_or_a_broken_file_is_refused_in_a_line(bench, tmp_path):
    for name, file, message in [
        (
            "scripted",
            "scripted.py",
            "is loaded by a script, and kdbench runs none. Name a copy of it in Parquet",
        ),
        ("broken", "train.parquet", "cannot read the data set in"),
    ]:
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
        assert message in bench.refusal("task=table", f"task.train={tmp_path / name}")
    assert not (tmp_path / "ran").exists()
