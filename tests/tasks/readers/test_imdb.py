import csv

import datasets
import yaml

from kdbench.tasks.data import load_task
from tests.support.tasks import built_in


def test_a_fixed_tenth_of_train_is_dev_and_test_is_scored(real_data, tmp_path):
    data = load_task(built_in("imdb", real_data), tmp_path)
    with (real_data / "imdb/test.csv").open(encoding="utf-8", newline="") as file:
        test = list(csv.DictReader(file))
    assert len(data.train) == 9 * len(data.scored["dev"])
    assert not set(data.train.rows) & set(data.scored["dev"].rows)
    assert data.dev_splits == ["dev"]
    assert list(data.scored["test"].values("texts")) == [[row["text"]] for row in test]
    assert data.scored["test"].labels.tolist() == [int(row["label"]) for row in test]


def test_the_hubs_class_names_are_understood(tmp_path):
    rows = datasets.Dataset.from_dict({"text": list("abcdefghij"), "label": [0, 1] * 5})
    rows.cast_column("label", datasets.ClassLabel(names=["pos", "neg"])).to_parquet(
        tmp_path / "hub/all.parquet"
    )
    files = [{"split": split, "path": "all.parquet"} for split in ("train", "test")]
    card = yaml.safe_dump({"configs": [{"config_name": "plain_text", "data_files": files}]})
    (tmp_path / "hub/README.md").write_text(f"---\n{card}---\n")
    assert load_task(built_in("imdb", hub_id=tmp_path / "hub"), tmp_path).scored["test"].labels[0] == 1
