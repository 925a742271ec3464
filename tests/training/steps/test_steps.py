"""The methods that change the step, or train in phases."""

import copy

import pytest
import torch
from torch.testing import assert_close

from kdbench.losses import soft_target
from tests.support import tiny
from tests.support.rigs import changed, rig, snapshot


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
def test_theseus_that_replaces_nothing_is_the_teacher_and_changes_nothing(bench, toys, tmp_path, family):
    teacher = tiny.save_fine_tuned(tmp_path / "teacher", ["negative", "positive"], family=family)
    models = (f"teacher.checkpoint={teacher}", f"student.checkpoint={teacher}", "student.layers=2")
    step, sampler = rig(bench, toys, "method=theseus", "replace_p=0", "+terms.mse.weight=1", *models)
    before, (batch,) = snapshot(step.student.network), sampler.at(0).batches
    values = step(sampler.at(0))

    assert_close(
        values["task"], step.context.task_loss(step.teacher.runner.forward(batch.rows).logits, batch.labels)
    )
    assert values["mse"] == values["grad_norm"] == 0
    assert not changed(step.student.network, before)


def test_theseus_trains_the_replacing_blocks_alone_ever_more_often(bench, toys):
    step, sampler = rig(
        bench, toys, "method=theseus", "replace_slope=0.01", "epochs=30", "train.schedule=constant"
    )
    student, teacher = step.student.network, step.teacher.runner.network
    start, teachers = snapshot(student), snapshot(teacher)
    assert_close(start, {name: teachers[name] for name in start})

    trained = []
    for number in range(90):
        before = snapshot(student)
        step(sampler.at(number))
        trained.append(len({name.split(".")[4] for name in changed(student, before)}))
    assert set(trained[:30]) == {0, 1, 2}
    assert sum(trained[:30]) / 60 == pytest.approx(0.45, abs=0.15)
    assert set(trained[70:]) == {2}
    assert all(".encoder.layer." in name for name in changed(student, start))
    assert not changed(teacher, teachers)


def test_metadistils_teacher_gradient_matches_finite_differences(bench, toys):
    step, sampler = rig(bench, toys, "method=metadistil", "lr=0.1")
    step.student.network.double()
    weight = step.teacher.runner.network.double().blocks[0].attention.self.value.weight

    def quiz_loss():
        step.reseed("test")
        return step.quiz_loss(sampler.at(0).batches[0], sampler.at(0))

    (gradient,) = torch.autograd.grad(quiz_loss(), weight)
    losses = []
    for move in (1e-5, -2e-5):
        weight.data += move * gradient / gradient.norm()
        losses.append(quiz_loss().item())
    assert gradient.norm() > 1e-4
    assert (losses[0] - losses[1]) / 2e-5 == pytest.approx(gradient.norm().item(), rel=1e-4)


def test_metadistil_quizzes_on_rows_that_it_never_trains_on(bench, toys):
    step, sampler = rig(bench, toys, "method=metadistil")
    trained = [row for n in range(sampler.total_steps) for row in sampler.at(n).batches[0].rows.tolist()]
    teacher = step.teacher.runner.network
    before = snapshot(teacher)
    step(sampler.at(0))
    assert len(step.quiz_rows) == 5
    assert sorted(trained + step.quiz_rows.tolist()) == list(range(48))
    assert "model.classifier.weight" in changed(teacher, before)


def test_reptile_equals_its_three_steps_written_out(bench, toys):
    step, sampler = rig(
        bench, toys, "method=reptile", "meta_lr=1e-2", "train.schedule=constant", "train.clip=null"
    )
    student, teacher = (copy.deepcopy(x.network).double() for x in (step.student, step.teacher.runner))
    for runner in (step.student, step.teacher.runner, step._scout):
        runner.network.double()
    teacher.requires_grad_()
    ours, theirs = (
        torch.optim.AdamW(x.parameters(), lr, weight_decay=0) for x, lr in ((student, 1e-3), (teacher, 1e-2))
    )

    def learn(network, optimizer, batch):
        tokens = step.student.inputs.tokens(batch.rows)
        logits = network(tokens).logits
        (
            0.5 * step.context.task_loss(logits, batch.labels)
            + 0.5 * soft_target(logits, teacher(tokens).logits, 5)
        ).backward()
        optimizer.step()
        optimizer.zero_grad()

    for info in map(sampler.at, range(3)):
        scout = copy.deepcopy(student)
        learn(scout, torch.optim.AdamW(scout.parameters(), 1e-3, weight_decay=0), info.batches[0])
        for name, weight in scout.named_parameters():
            tied = teacher.get_parameter(name.replace("layer.1.", "layer.3.").replace("layer.0.", "layer.1."))
            tied.grad = (tied - weight).detach()
        theirs.step()
        learn(student, ours, info.batches[0])
        step(info)
    assert_close(step.teacher.runner.network.state_dict(), teacher.state_dict())
    assert_close(step.student.network.state_dict(), student.state_dict())


def test_tinybert_has_two_phases_with_their_own_terms_rates_and_optimisers(bench, toys):
    step, sampler = rig(bench, toys, "method=tinybert", "intermediate_epochs=2", "lr=3e-5")
    moments = [sampler.at(number) for number in range(sampler.total_steps)]
    terms = [set(step(info)) - {"loss", "grad_norm"} for info in moments]
    assert terms == [{"attention_mse", "mse"}] * 6 + [{"soft"}] * 3
    assert [info.lr for info in moments] == pytest.approx([5e-5] * 6 + [3e-5, 2e-5, 1e-5])
    assert {state["step"].item() for state in step.optimizer.adamw.state.values()} == {3}
