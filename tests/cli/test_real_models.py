"""Published models on real data."""

import pytest

from kdbench.errors import UnavailableError
from kdbench.models.sources import fetch


def test_the_published_sst2_teacher_gets_794_of_872_right(bench, real_data):
    bench.defaults = [f"data_dir={real_data}", "preset=laptop", "hardware.threads=1", "wandb.mode=disabled"]
    overrides = ("teacher=distilbert_sst2", "train.max_steps=1", "max_train=32")
    try:
        (run,) = bench.plan(*overrides).students
        fetch(run.spec.teacher.source, "teacher.checkpoint")
    except UnavailableError as error:
        pytest.skip(str(error))
    assert bench.train(*overrides).result["teacher_metrics"]["dev"]["accuracy"] == 794 / 872
