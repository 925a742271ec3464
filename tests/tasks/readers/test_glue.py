"""The readers on GLUE's real files."""

import numpy as np
import pytest

from kdbench.tasks.data import load_split
from tests.support.tasks import glue

# The published sizes of train, dev and test, and how many of train and dev are in class 1.
PUBLISHED = {
    "cola": ((8551, 1043, 1063), (6023, 721)),
    "sst2": ((67349, 872, 1821), (37569, 444)),
    "mrpc": ((3668, 408, 1725), (2474, 279)),
    "rte": ((2490, 277, 3000), (2490 - 1249, 277 - 146)),
    "wnli": ((635, 71, 146), (312, 31)),
    "stsb": ((5749, 1500, 1379), None),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_complete_tasks_have_the_published_rows(name, real_data, tmp_path):
    sizes, ones = PUBLISHED[name]
    splits = [load_split(glue(name, real_data), split, tmp_path) for split in ("train", "dev", "test")]
    assert tuple(map(len, splits)) == sizes
    assert all(split.complete for split in splits)
    assert np.isnan(splits[2].labels).all()
    if ones:
        assert (splits[0].labels.sum(), splits[1].labels.sum()) == ones
    else:
        assert (splits[0].labels.min(), splits[0].labels.max()) == (0, 5)


def test_qnli_has_the_published_dev_and_test_rows(real_data, tmp_path):
    dev, test = (load_split(glue("qnli", real_data), split, tmp_path) for split in ("dev", "test"))
    assert (len(dev), len(test), (dev.labels == 0).sum()) == (5463, 5463, 2702)


@pytest.mark.parametrize(
    ("name", "split"),
    [("qnli", "train"), ("qqp", "train"), ("qqp", "dev"), ("mnli", "train"), ("mnli", "dev_mismatched")],
)
def test_large_tasks_lose_no_line_and_say_whether_they_are_complete(name, split, real_data, tmp_path):
    spec = glue(name, real_data)
    file = real_data / spec.task.files.folder / spec.task.files.splits[split]
    lines = len(file.read_bytes().splitlines()) - 1
    rows = load_split(spec, split, tmp_path)
    assert len(rows) == lines
    assert rows.complete == (lines == spec.task.official_rows[split])
    assert set(rows.labels) == set(range(len(spec.task.labels)))
