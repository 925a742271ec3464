"""The rules that hold for every loss on hidden states."""

import pytest
import torch
from torch.testing import assert_close

from tests.losses.cases import CASES, states, with_gradient

pytestmark = pytest.mark.parametrize("case", CASES, ids=str)


@pytest.mark.parametrize("seed", range(3))
def test_value_and_gradient_equal_the_loops(case, seed):
    inputs = states(seed)
    assert_close(with_gradient(case.loss, *inputs), with_gradient(case.twin, *inputs))


@pytest.mark.parametrize("filler", [0, 1e6, float("nan")])
def test_padding_changes_nothing(case, filler):
    student, teacher, mask = states(3)
    value, gradient = with_gradient(case.loss, student, teacher, mask)

    def longer(tensor):
        return torch.nn.functional.pad(tensor, (0, 0, 0, 5))

    long_mask = torch.nn.functional.pad(mask, (0, 5))
    padded = [longer(x).masked_fill(~long_mask[:, None, :, None], filler) for x in (student, teacher)]
    assert_close(with_gradient(case.loss, *padded, long_mask), (value, longer(gradient)))


def test_no_mask_counts_every_position(case):
    student, teacher, mask = states(4)
    assert_close(case.loss(student, teacher, None), case.loss(student, teacher, torch.ones_like(mask).long()))


def test_only_the_student_gets_a_gradient(case):
    student, teacher, mask = states(5)
    case.loss(student.requires_grad_(), teacher.requires_grad_(), mask).backward()
    assert student.grad.abs().sum() > 0
    assert teacher.grad is None


def test_computes_in_fp32_under_autocast(case):
    student, teacher, mask = states(6)
    student, teacher = student.bfloat16(), teacher.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        value = case.loss(student, teacher, mask)
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(case.loss(student.double(), teacher.double(), mask).item(), rel=1e-4)


def test_a_batch_of_padding_alone_adds_nothing(case):
    student, teacher, mask = states(7)
    value, gradient = with_gradient(case.loss, student, teacher, torch.zeros_like(mask))
    assert value == 0 or case.name == "global_structure"  # whose memories differ whatever the batch
    assert not gradient.any()


def degenerate(kind):
    lengths = {"one example": [5], "two examples": [5, 3], "one token": [1, 6, 1, 4, 5]}.get(kind)
    student, teacher, mask = states(8, lengths, widths=(32, 32))
    nudge = 1e-6 * torch.randn(student.shape, generator=torch.Generator().manual_seed(0))
    if "duplicate" in kind:
        for x in (student, teacher):
            x[1], x[:, 1], x[:, :, 1] = x[0], x[:, 0], x[:, :, 0]
        student += nudge * ("nearly" in kind)
    elif kind == "constant unit":
        student[..., 0], teacher[..., 1] = 3, -2
    elif kind == "student equals teacher":
        student = teacher.clone()
    return student.float(), teacher.float(), mask


@pytest.mark.parametrize(
    "kind",
    [
        "one example",
        "two examples",
        "one token",
        "duplicate rows",
        "nearly duplicate rows",
        "constant unit",
        "student equals teacher",
    ],
)
def test_degenerate_inputs_agree_with_fp64_and_keep_the_gradient_bounded(case, kind):
    student, teacher, mask = degenerate(kind)
    value, gradient = with_gradient(case.loss, student, teacher, mask)
    exact_value, exact_gradient = with_gradient(case.loss, student.double(), teacher.double(), mask)
    usual = with_gradient(case.loss, *states(8, widths=(32, 32)))[1].norm()

    assert value.item() == pytest.approx(exact_value.item(), rel=1e-3, abs=1e-5)
    assert (gradient - exact_gradient).norm() <= 1e-2 * exact_gradient.norm() + 1e-4 * usual
    assert gradient.norm() <= 20 * usual


def test_states_far_from_the_origin_agree_with_fp64(case):
    student, teacher, mask = states(8, widths=(32, 32))
    student, teacher = (student + 30).float(), (teacher - 30).float()
    value, gradient = with_gradient(case.loss, student, teacher, mask)
    exact_value, exact_gradient = with_gradient(case.loss, student.double(), teacher.double(), mask)
    assert value.item() == pytest.approx(exact_value.item(), rel=1e-3, abs=1e-5)
    assert (gradient - exact_gradient).norm() <= 1e-2 * exact_gradient.norm()


def test_a_student_that_has_collapsed_to_a_point_keeps_the_gradient_bounded(case):
    student, teacher, mask = states(9)
    usual = with_gradient(case.loss, student, teacher, mask)[1].norm()
    for point in (0.0, 0.3):
        value, gradient = with_gradient(
            case.loss, torch.full_like(student, point).float(), teacher.float(), mask
        )
        assert value.isfinite()
        assert gradient.norm() <= 20 * usual
