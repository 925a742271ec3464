"""Stored runs are found by id, so no release may change these."""

import pytest

from kdbench.models.sources import ModelSource

PINNED = {
    "method=finetune": "89b489a12aa802e2",
    "method=kd": "727f7b1940b4ef05",
    "method=ckd lambda_wr=0.1": "294378dfc2c739db",
    "method=ckd relation=cosine_kl train.warmup=0.1 max_train=100 teacher.lr=3e-5": "f63b5fe7fb98099f",
}


@pytest.mark.parametrize("overrides", PINNED)
def test_an_id_never_changes(bench, toys, monkeypatch, overrides):
    # A hub commit stands for the models, since the bytes of tiny ones depend on the libraries' versions.
    source = ModelSource(checkpoint="owner/name", folder=toys.teacher, version="0" * 40, on_hub=True)
    monkeypatch.setattr("kdbench.sweep.planning.inputs.pin", lambda *_: source)
    (run,) = bench.plan("task=demo", "student.layers=2", *overrides.split()).students
    assert run.spec.id == PINNED[overrides]
