"""The mean weights that a search scores at a rung."""

import pytest
from torch import nn

from kdbench.training.loop.weight_average import WeightAverage


def observed(steps, taken):
    """Returns the average of a model whose one weight is the square of its step."""
    average = WeightAverage(nn.Linear(1, 1, bias=False), steps)
    for step in taken:
        nn.init.constant_(average.network.weight, step**2)
        average.observe(step)
    return average


def test_the_mean_is_scored_once_and_the_model_gets_its_own_weights_back():
    average = observed([2, 4, 5], range(1, 6))
    assert average.scored_by(average.network.weight.item) == pytest.approx((4 + 16 + 25) / 3)
    assert average.network.weight.item() == 25
    assert average.state_dict()["mean"] == {}
    assert average.scored_by(average.network.weight.item) == pytest.approx(15)


def test_the_state_of_an_earlier_rung_is_not_taken_over():
    earlier = observed([1, 2], [1, 2])
    earlier.scored_by(lambda: 7.0)
    later = observed([3, 4], [3, 4])
    later.load_state_dict(earlier.state_dict())
    assert later.scored_by(later.network.weight.item) == 12.5


@pytest.mark.parametrize(
    ("after", "last", "steps"),
    [(2, 5, [3, 4, 5]), (1, 1, [1]), (32, 64, list(range(34, 65, 2)))],
)
def test_at_most_sixteen_even_steps_are_sampled(after, last, steps):
    assert WeightAverage.spread(after, last) == steps
