from types import SimpleNamespace

import pytest

from kdbench.tasks.config import DataSpec
from kdbench.tasks.data import load_task
from kdbench.tasks.table.config import TableTask
from kdbench.tasks.table.task import Remarks, table_task


@pytest.fixture
def read(tmp_path):
    """With the file as its own dev, unless told otherwise, so that train is all of it."""

    def read(path, **keys):
        remarks = Remarks()
        task = table_task(
            TableTask(**{"name": "t", "train": str(path), "dev": str(path)} | keys), tmp_path, remarks
        )
        data = load_task(DataSpec(task=task), tmp_path)
        labels = [task.labels[int(label)] if task.labels else label for label in data.train.labels.tolist()]
        rows = [(*texts, label) for texts, label in zip(data.train.values("texts"), labels, strict=True)]
        said = "\n".join([*remarks.notes, *remarks.warnings])
        return SimpleNamespace(rows=rows, data=data, task=task, said=said, warnings=remarks.warnings)

    return read


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="rows.csv"):
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return saved
