"""MRPC's test split, which is scored on request."""

import pyarrow as pa
import pytest
from pyarrow import parquet

from kdbench.tasks.data import load_task
from tests.support.tasks import glue

LABELS = [1, 0, 0]


def from_files(folder):
    (folder / "glue/MRPC").mkdir(parents=True)
    for name in ("train.tsv", "dev.tsv", "msr_paraphrase_test.txt"):
        rows = "".join(f"{label}\t{name}\tother\n" for label in LABELS)
        (folder / "glue/MRPC" / name).write_text(f"\ufeffQuality\t#1 String\t#2 String\n{rows}", "utf-8")
    (folder / "glue/MRPC/test.tsv").write_text("index\t#1 String\t#2 String\n0\tone\tother\n")
    return glue("mrpc", folder)


def from_hub(folder):
    folder.mkdir()
    splits = ("train", "validation", "test")
    for split in splits:
        rows = {"sentence1": [split] * 3, "sentence2": ["other"] * 3, "label": LABELS}
        parquet.write_table(pa.table(rows), folder / f"{split}.parquet")
    files = ", ".join(f"{{split: {split}, path: {split}.parquet}}" for split in splits)
    (folder / "README.md").write_text(f"---\nconfigs: [{{config_name: mrpc, data_files: [{files}]}}]\n---\n")
    return glue("mrpc", hub_id=folder)


@pytest.mark.parametrize("source", [from_files, from_hub])
def test_the_test_split_is_scored_only_on_request(source, tmp_path):
    spec = source(tmp_path / "data")
    assert list(load_task(spec, tmp_path).scored) == ["dev"]
    asked = spec.model_copy(update={"task": spec.task.model_copy(update={"scores_test": True})})
    assert list(load_task(asked, tmp_path).scored["test"].values("label")) == LABELS
