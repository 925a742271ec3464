"""A step of several batches has the gradient of one batch of all their rows."""

import json
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from kdbench.features import Batch
from tests.support.rigs import rig


def cut(info, *sizes):
    (whole,) = info.batches
    return replace(info, batches=list(map(Batch, whole.rows.split(sizes), whole.labels.split(sizes))))


def gradient_of(optimizer):
    found = [own.grad.to_dense().flatten() for own in optimizer.parameters if own.grad is not None]
    for parameter in optimizer.parameters:
        parameter.grad = None
    return torch.cat(found)


@pytest.mark.parametrize("overrides", ["method=kd", "method=finetune task=squad", "method=reptile"])
def test_a_short_batch_counts_by_its_rows(bench, toys, overrides):
    step, sampler = rig(bench, toys, *overrides.split())
    moments = (sampler.at(0), cut(sampler.at(0), 7, 7, 2))
    (whole, expected), (parts, found) = (
        (step.accumulate(step.student, step.optimizer, info, "step"), gradient_of(step.optimizer))
        for info in moments
    )
    assert_close(parts, whole)
    assert_close(found, expected)
    assert expected.norm() > 0.01


def test_equal_batches_are_divided_by_their_number_to_the_bit(bench, toys):
    _, sampler = rig(bench, toys, "method=finetune", "batch_size=5", "train.accumulation=3")
    info, values = sampler.at(0), torch.rand(1000)
    assert info.weighted(values, info.batches[0]).equal(values / 3)


@pytest.mark.parametrize(("rows", "is_stale"), [(11, True), (12, False), (19, False)])
def test_a_first_release_run_is_stale_if_a_step_had_unequal_batches(bench, rows, is_stale):
    overrides = ("method=finetune", "batch_size=4", "train.accumulation=4", f"max_train={rows}")
    run = bench.train(*overrides)
    assert "force=stale" not in bench.launch(*overrides, "dry_run=true").err
    earlier = {key: value for key, value in run.result.items() if key != "loop_version"}
    (run.folder / "result.json").write_text(json.dumps(earlier))
    assert ("force=stale" in bench.launch(*overrides, "dry_run=true").err) == is_stale
    bench.launch(*overrides, "force=stale")
    assert ("loop_version" in json.loads((run.folder / "result.json").read_text())) == is_stale


def test_metadistils_teacher_learns_from_each_batch_by_its_rows(bench, toys):
    # Its virtual step is then small enough for the teacher's gradient to be linear in the batch's.
    step, sampler = rig(bench, toys, "method=metadistil", "lr=1e-7")
    gradients = []
    step.teacher_optimizer.step = lambda lr: gradients.append(gradient_of(step.teacher_optimizer))
    for info in (sampler.at(0), cut(sampler.at(0), 14, 2)):
        step(replace(info, lr_factor=0))
    assert (gradients[1] - gradients[0]).norm() < 1e-3 * gradients[0].norm()
