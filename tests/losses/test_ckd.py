import pytest
import torch
from torch.testing import assert_close

from kdbench import losses
from kdbench.losses import geometry
from tests.losses import twins
from tests.losses.cases import states, with_gradient

NAMES = ["word_pair", "word_angle", "layer_pair", "layer_angle"]


@pytest.mark.parametrize("name", NAMES)
def test_widths_may_differ(name):
    inputs = states(0, widths=(4, 9))
    assert_close(getattr(losses, name)(*inputs), getattr(twins, name)(*inputs))


@pytest.mark.parametrize("name", NAMES)
def test_a_rotated_scaled_and_shifted_teacher_is_a_perfect_student(name):
    other, teacher, mask = states(1)
    rotation = torch.linalg.qr(other[0, 0, :1].T @ other[0, 1, :1] + torch.eye(6)).Q
    assert getattr(losses, name)(3 * teacher @ rotation + 5, teacher, mask) < 1e-20
    assert getattr(losses, name)(other, teacher, mask) > 1e-3


def test_angles_in_chunks_equal_angles_at_once(monkeypatch):
    inputs = states(2)
    at_once = with_gradient(losses.word_angle, *inputs)
    monkeypatch.setattr(geometry, "_TRIPLES_PER_CHUNK", 500)
    assert_close(with_gradient(losses.word_angle, *inputs), at_once)


@pytest.mark.parametrize("option", [{"relation": "cosine"}, {"criterion": "mse"}])
def test_an_unknown_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        losses.word_pair(*states(0), **option)
