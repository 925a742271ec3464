"""Every optimiser of PyTorch and every schedule of transformers, against their plain use."""

from io import BytesIO

import pytest
import torch
import transformers

from kdbench.training.optim.chosen import ChosenOptimizer
from kdbench.training.optim.optimizer import Choice, Optimizer
from kdbench.training.optim.schedules import RateSchedule
from kdbench.training.settings import TrainingConfig, TrainOptions

KINDS = sorted(
    name
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "LBFGS", "SparseAdam")
)
OPTIONS = {
    "warmup_stable_decay": {"num_decay_steps": 5},
    "cosine_with_min_lr": {"min_lr_rate": 0.1},
    "cosine_warmup_with_min_lr": {"min_lr_rate": 0.1},
    "cosine": {"num_cycles": 2},
}
BY_STEPS = sorted(
    {kind.value for kind in transformers.SchedulerType} - {"constant", "greedy", "reduce_lr_on_plateau"}
)


def weights():
    return [torch.linspace(1, 2, 12).view(3, 4).requires_grad_(), torch.ones(4, requires_grad=True)]


def loss_of(parameters):
    return (parameters[0] * parameters[1]).sin().sum()


def chosen(name, parameters, scale_loss=False):
    choice = Choice(ChosenOptimizer({"_target_": f"torch.optim.{name}"}), 0.01, {parameters[0]})
    return Optimizer(parameters, TrainOptions(clip=0.5), scale_loss, choice=choice)


@pytest.mark.parametrize("name", KINDS)
def test_an_optimiser_steps_as_in_a_plain_loop_also_across_checkpoints(name):
    ours, theirs = weights(), weights()
    groups = [{"params": [own], "weight_decay": 0} for own in theirs]
    plain = [getattr(torch.optim, name)(groups[: 1 if name == "Muon" else 2], lr=0.01)]
    plain += [torch.optim.AdamW(groups[1:], lr=0.01)] if name == "Muon" else []
    optimizer = chosen(name, ours)
    optimizer.reset_state()
    for _ in range(3):
        optimizer.backward(loss_of(ours))
        optimizer.step(0.01)
        torch.save(optimizer.state_dict(), saved := BytesIO())
        optimizer = chosen(name, ours)
        optimizer.load_state_dict(torch.load(BytesIO(saved.getvalue()), weights_only=True))
        loss_of(theirs).backward()
        torch.nn.utils.clip_grad_norm_(theirs, 0.5)
        for own in plain:
            own.step(), own.zero_grad()
    torch.testing.assert_close(ours, theirs)
    assert not any(map(torch.equal, ours, weights()))


@pytest.mark.parametrize("name", ["SGD", "Muon"])
def test_an_overflow_in_one_tensor_skips_the_whole_step(name):
    ours = weights()
    optimizer = chosen(name, ours, scale_loss=True)
    optimizer.backward(loss_of(ours))
    ours[1].grad[0] = torch.nan
    optimizer.step(0.01)
    assert all(map(torch.equal, ours, weights()))
    optimizer.backward(loss_of(ours))
    optimizer.step(0.01)
    assert not any(map(torch.equal, ours, weights()))


def schedule_of(schedule, warmup=0):
    train = TrainOptions(schedule=schedule, warmup=warmup)
    return RateSchedule(
        TrainingConfig(seed=0, lr=0.01, epochs=1, batch_size=1, max_length=8, select="last", train=train), 20
    )


@pytest.mark.parametrize("name", BY_STEPS)
def test_a_schedule_gives_the_rates_of_transformers_in_any_order(name):
    optimizer, rates = torch.optim.SGD(weights(), 0.01), []
    scheduler = transformers.get_scheduler(name, optimizer, 4, 20, OPTIONS.get(name))
    for _ in range(20):
        rates += scheduler.get_last_lr()
        optimizer.step(), scheduler.step()
    schedule = schedule_of({"_target_": name, **OPTIONS.get(name, {})}, warmup=0.2)
    assert [0.01 * schedule.factor(step) for step in reversed(range(20))] == pytest.approx(rates[::-1])


def test_a_scheduler_by_its_path_is_told_the_number_of_steps():
    assert schedule_of("torch.optim.lr_scheduler.CosineAnnealingLR").factor(10) == pytest.approx(0.5)
    assert schedule_of("transformers.get_linear_schedule_with_warmup", 0.5).factor(15) == pytest.approx(0.5)
    assert schedule_of({"_target_": "tests.support.plugins.staircase", "stairs": 4}).factor(11) == 0.25


@pytest.mark.parametrize("name", ["reduce_lr_on_plateau", "greedy"])
def test_a_schedule_on_scores_lowers_the_rate_when_they_fall(name):
    schedule = schedule_of({"_target_": name, "patience": 0, "factor": 0.5, "min_lr": 0})
    schedule.observe(0.9)
    before = schedule.factor(1)
    schedule.observe(0.5)
    assert schedule.factor(2) == before / 2
