"""A term's parameters that only the teacher's features pass through."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from kdbench import Needs, Term
from kdbench.losses import hidden_mse
from tests.support.launching import same_weights
from tests.support.rigs import changed, rig, set_up, snapshot


class Adapted(Term):
    """Projects the teacher's states in the place that `where` names, and the student's too if `shared`."""

    needs = Needs(layers="last", shared_tokenizer=True)

    def __init__(self, where: str, shared: bool = False):
        super().__init__()
        self.where, self.shared = where, shared

    def prepare(self, context):
        self.adapter = nn.Linear(context.teacher.width, context.student.width)

    def summarize(self, features):
        if self.where == "forward":
            return features.hidden
        states = self.adapter(features.hidden)
        return states.detach() if self.where == "detached" else states

    def forward(self, student, summary, batch):
        theirs = self.adapter(summary) if self.where == "forward" else summary
        return hidden_mse(
            self.adapter(student.hidden) if self.shared else student.hidden, theirs, student.mask
        )


class Centred(Adapted):
    """Also centres the teacher's states by their running mean, which it updates in place or assigns."""

    def __init__(self, in_place: bool):
        super().__init__("summarize")
        self.in_place = in_place
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("constant", torch.ones(1).expand(2), persistent=False)
        self.register_buffer("sparse", torch.eye(2).to_sparse(), persistent=False)

    def forward(self, student, summary, batch):
        if self.in_place:
            self.mean.lerp_(summary.detach().abs().mean(), 0.1)
        else:
            self.mean = self.mean.lerp(summary.detach().abs().mean(), 0.1)
        return super().forward(student, summary - self.mean, batch)


def centred(in_place):
    return "method=finetune", f"+terms.own._target_={__name__}.Centred", f"+terms.own.in_place={in_place}"


def adapted(where, shared=False):
    options = {"_target_": f"{__name__}.Adapted", "weight": 1, "where": where, "shared": shared}
    return ["cache.enabled=true", *(f"+terms.own.{key}={value}" for key, value in options.items())]


@pytest.mark.parametrize(
    ("where", "shared"), [("summarize", False), ("forward", False), ("summarize", True), ("forward", True)]
)
def test_its_gradient_is_that_of_the_loss_and_a_shared_ones_is_the_students_side(bench, toys, where, shared):
    step, sampler = rig(bench, toys, "method=finetune", *adapted(where, shared))
    assert bool(step.context.teacher.cached) == (where == "forward")
    adapter, (batch,) = step.objective.term_own.adapter, sampler.at(0).batches
    ours, theirs = (
        runner.forward(batch.rows, output_hidden_states=True).features((runner.network.shape.layers,))
        for runner in (step.student, step.context.teacher.live.runner)
    )
    target = adapter(theirs.hidden)
    errors = adapter(ours.hidden) - target.detach() if shared else ours.hidden - target
    (expected,) = torch.autograd.grad(errors[:, 0][ours.mask].square().mean(), adapter.weight)

    for _ in range(2):  # the first batch is treated apart
        adapter.zero_grad()
        step.accumulate(step.student, step.optimizer, sampler.at(0), "step")
        assert_close(adapter.weight.grad, expected)


@pytest.mark.parametrize("method", ["metadistil", "reptile"])
def test_it_is_trained_by_the_steps_that_train_the_teacher_too(bench, toys, method):
    step, sampler = rig(bench, toys, f"method={method}", *adapted("summarize"))
    before = snapshot(step.objective)
    step(sampler.at(0))
    assert changed(step.objective, before) == {"term_own.adapter.weight", "term_own.adapter.bias"}


def test_a_detached_one_gets_a_warning(bench, ready):
    (warning,) = bench.train(*ready, "method=finetune", *adapted("detached")).result["warnings"]
    assert "no gradient to adapter.weight, adapter.bias of the term own" in warning


def test_a_summary_that_follows_a_trained_parameter_without_a_gradient_is_not_cached(bench, toys):
    setup = set_up(bench, toys, "method=finetune", *adapted("detached", shared=True))
    assert "depends on parameters that are trained" in setup.cache_note
    untouched = set_up(bench, toys, "method=finetune", *adapted("detached", True), "cache.enabled=false")
    assert not changed(setup.objective, snapshot(untouched.objective))


@pytest.mark.parametrize("in_place", [True, False])
def test_a_terms_buffers_count_the_first_batch_once_as_they_do_any_other(bench, toys, in_place):
    step, sampler = rig(bench, toys, *centred(in_place), "+terms.own.weight=1")
    means = []
    for _ in range(2):
        step.accumulate(step.student, step.optimizer, sampler.at(0), "step")
        means.append(step.objective.term_own.mean.item())
    assert means[1] == pytest.approx(1.9 * means[0]) != 0


def test_measuring_a_weight_leaves_the_buffers_as_a_weight_by_hand_does(bench, ready):
    measured = bench.train(*ready, *centred(True), "+terms.own.gradient_share=0.5")
    weight = measured.result["measured_weights"]["own"]
    assert same_weights(measured, bench.train(*ready, *centred(True), f"+terms.own.weight={weight}"))
