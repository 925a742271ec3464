"""What each paper claims of its loss, and the guards that real states call for."""

import pytest
import torch
from torch.testing import assert_close

from kdbench import losses
from tests.losses import twins
from tests.losses.cases import CASES, states, with_gradient

FREE_WIDTHS = ("intra_cka", "local_cka", "global_structure", "token_correlation", "sample_correlation", "rkd")
EQUAL_WIDTHS = ("one_to_one", "intra_class_knn", "hidden", "patient")


def rotation(width, seed=0):
    return torch.linalg.qr(
        torch.randn(width, width, generator=torch.Generator().manual_seed(seed)).double()
    ).Q


def last(seed, **settings):
    student, teacher, mask = states(seed, **settings)
    return student[:, -1], teacher[:, -1], mask


@pytest.mark.parametrize("case", [case for case in CASES if case.name.startswith(FREE_WIDTHS)], ids=str)
def test_relations_allow_any_two_widths(case):
    inputs = states(0, widths=(4, 9))
    assert_close(case.loss(*inputs), case.twin(*inputs))


@pytest.mark.parametrize("case", [case for case in CASES if case.name.startswith(EQUAL_WIDTHS)], ids=str)
def test_direct_matches_refuse_unequal_widths(case):
    with pytest.raises(ValueError, match="linear layer"):
        case.loss(*states(0, widths=(1, 9)))


@pytest.mark.parametrize("loss", [losses.intra_cka, losses.local_cka])
@pytest.mark.parametrize("seed", range(3))
def test_cka_ignores_rotation_and_scale_but_not_any_linear_map(loss, seed):
    student, teacher, mask = last(seed)
    value = loss(student, teacher, mask)
    assert_close(loss(7 * student @ rotation(6, seed), teacher, mask), value)
    assert_close(loss(teacher, student, mask), value)
    assert loss(teacher * 0.1, teacher, mask).abs() < 1e-12
    assert loss(teacher * torch.arange(6), teacher, mask) > 1e-3


def test_local_cka_needs_three_examples():
    value, gradient = with_gradient(losses.local_cka, *last(0, lengths=[4, 5]))
    assert value == 0
    assert not gradient.any()


def test_the_global_structure_trains_the_students_memory_alone():
    student, teacher, mask = last(0)
    ours, theirs = torch.randn(2, 5, 9, 6, generator=torch.Generator().manual_seed(0)).double()
    gradients = [
        with_gradient(
            lambda memory, f=f: f(student, teacher, memory, theirs.requires_grad_(), mask, 0.1), ours
        )
        for f in (losses.global_structure, twins.global_structure)
    ]
    assert_close(*gradients)
    losses.global_structure(student, teacher, ours.requires_grad_(), theirs, mask).backward()
    assert theirs.grad is None
    turn = rotation(6)
    assert losses.global_structure(teacher @ turn, teacher, theirs @ turn, theirs, mask, 0.5).abs() < 1e-12


@pytest.mark.parametrize("loss", [losses.token_correlation, losses.sample_correlation])
def test_pearson_forgives_a_linear_change_of_the_relations_and_mse_does_not(loss):
    scales, teacher, mask = states(1)
    units = torch.nn.functional.normalize(teacher, dim=-1)
    # One more unit that all share turns each cosine c into (c + 4) / 5.
    student = torch.nn.functional.pad(units, (0, 1), value=2) @ rotation(7) * scales[..., :1].exp()
    assert loss(student, teacher, mask) < 1e-12
    assert loss(student, teacher, mask, distance="mse") > 0.1


def test_sample_correlation_resolves_cosines_that_differ_in_the_seventh_digit():
    student, teacher, _ = states(2, lengths=[1] * 16, layers=1, widths=(384, 384))
    student = (student[:1] + 1e-3 * student).float()
    single = with_gradient(losses.sample_correlation, student, teacher.float())
    double = with_gradient(
        twins.sample_correlation, student.double(), teacher, torch.ones(16, 1, dtype=torch.bool)
    )
    assert single[0].item() == pytest.approx(double[0].item(), rel=1e-3)
    assert (single[1] - double[1]).norm() < 1e-2 * double[1].norm()


def test_one_to_one_ignores_each_units_scale_and_shift_but_not_their_order():
    student, teacher, mask = last(3)
    value = losses.one_to_one(student, teacher, mask)
    assert_close(losses.one_to_one(student * torch.arange(1, 7) + torch.arange(6), teacher, mask), value)
    assert losses.one_to_one(teacher, teacher, mask, lambda_2=0) < 1e-20
    assert losses.one_to_one(teacher.roll(1, -1), teacher, mask) > 1


def test_a_dead_unit_has_no_correlation_and_no_gradient():
    student, teacher, mask = last(4)
    student[..., 0] = 2 + 1e-5 * student[..., 0]
    value, gradient = with_gradient(lambda s: losses.one_to_one(s, teacher, mask, lambda_2=0), student)
    assert_close(value, 1 + losses.one_to_one(student[..., 1:], teacher[..., 1:], mask, lambda_2=0))
    assert not gradient[..., 0].any()
    assert losses.one_to_one(*last(4, lengths=[1, 1])) == 0


def test_knn_relaxes_the_exact_match_within_a_class_only():
    _, teacher, mask = last(5, lengths=[5] * 4)
    labels = torch.tensor([0, 0, 1, 1])
    assert losses.intra_class_knn(teacher[[1, 0, 3, 2]], teacher, labels, mask, k=1) < 1e-12
    assert losses.intra_class_knn(teacher[[2, 3, 0, 1]], teacher, labels, mask, k=1) > 1


def test_knn_with_a_class_for_each_example_is_the_plain_match():
    student, teacher, mask = last(6, lengths=[5] * 4)
    assert_close(
        losses.intra_class_knn(student, teacher, torch.arange(4), mask),
        4 * losses.hidden_mse(student, teacher),
    )


@pytest.mark.parametrize("loss", [losses.rkd_distance, losses.rkd_angle])
def test_rkd_ignores_rotation_scale_and_shift(loss):
    teacher = last(7)[1][:, 0]
    assert loss(3 * teacher @ rotation(6) + 1, teacher) < 1e-20


@pytest.mark.parametrize("name", ["attention_kl", "attention_mse"])
def test_counted_pads_ask_but_are_not_attended_to(name):
    student, teacher, real = states(8)
    scores = [losses.attention_scores(x, x.flip(-1), 3) for x in (student, teacher)]
    inputs = (*scores, torch.ones_like(real), real)
    assert_close(getattr(losses, name)(*inputs), getattr(twins, name)(*inputs))
