import pytest
import torch
from torch.testing import assert_close

from kdbench.losses import soft_target
from tests.losses import twins
from tests.losses.cases import with_gradient


@pytest.mark.parametrize("t_squared", [True, False])
@pytest.mark.parametrize(("seed", "temperature"), [(0, 0.5), (1, 1), (2, 7)])
def test_value_and_gradient_equal_the_loops(seed, temperature, t_squared):
    logits = 3 * torch.randn(2, 5, 2 + seed, generator=torch.Generator().manual_seed(seed)).double()
    inputs = (*logits, temperature, t_squared)
    assert_close(with_gradient(soft_target, *inputs), with_gradient(twins.soft_target, *inputs))


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_one_output_is_regressed(shape):
    student, teacher = torch.tensor([1.0, 2.0]).view(shape), torch.tensor([2.0, 5.0]).view(shape)
    assert soft_target(student, teacher, temperature=4) == 5


def test_a_certain_teacher_gives_a_bounded_gradient_and_gets_none():
    teacher = torch.tensor([[-1e4, 1e4]], requires_grad=True)
    student = torch.tensor([[1e4, -1e4]], requires_grad=True)
    soft_target(student, teacher).backward()
    assert student.grad.tolist() == [[1, -1]]
    assert teacher.grad is None


def test_refuses_a_temperature_of_zero():
    with pytest.raises(ValueError, match="temperature"):
        soft_target(torch.ones(1, 2), torch.ones(1, 2), 0)
