"""The rungs, the cuts and the proposals, without any training."""

import math

import pytest

from kdbench.errors import UserError
from kdbench.sweep.compose.axes import command_line_axes
from kdbench.sweep.search.halving import survivors
from kdbench.sweep.search.stages import expand
from kdbench.sweep.search.strategy import Ladder, Strategy
from tests.support.launching import shipped_library

HALVING = Strategy(search="halving")


@pytest.mark.parametrize(
    ("points", "steps", "ladder"),
    [
        (3, 400, Ladder()),
        (8, 400, Ladder((0.25,), (3,))),
        (60, 400, Ladder((0.1, 0.25, 0.5), (15, 4, 3))),
        (60, 60, Ladder((0.25, 0.5), (15, 4))),
        (1200, 312, Ladder((0.04, 0.1, 0.25, 0.5), (240, 48, 10, 3))),
    ],
)
def test_the_default_rungs_follow_the_grids_size_and_the_runs_length(points, steps, ladder):
    assert HALVING.ladder(points, steps) == ladder


def test_the_rates_best_points_claim_half_of_the_places_at_most():
    losses = {(rate, n): 10 * rank + n for rank, rate in enumerate("abcd") for n in range(6)}

    def rates(places):
        return "".join(rate for rate, _ in survivors(losses, places, lambda point: point[0]))

    assert [rates(places) for places in (8, 4, 3, 2)] == ["aaaaabcd", "aaab", "aab", "aa"]


def test_a_slow_learning_rates_best_point_keeps_a_place():
    losses = {("fast", n): n for n in range(6)} | {("slow", n): 10 + n for n in range(6)}
    assert survivors(losses, 4, lambda point: point[0]) == [
        ("fast", 0),
        ("fast", 1),
        ("fast", 2),
        ("slow", 0),
    ]
    assert survivors(losses, 1, lambda point: point[0]) == [("fast", 0)]
    assert survivors(dict.fromkeys("abc", 1.0), 2, lambda _: None) == ["a", "b"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["lr=interval(1e-5,1e-3)"], "add sweep.search=tpe"),
        (["lr=interval(1e-5,1e-3)", "sweep.search=halving"], "add sweep.search=tpe"),
        (["alpha=tag(log,interval(0,1))", "sweep.search=tpe"], "a log range cannot reach 0"),
        (["alpha=tag(log,interval(-1,1))", "sweep.search=tpe"], "a log range cannot reach 0"),
        (["alpha=interval(1,0)", "sweep.search=tpe"], "the lower one first"),
        (["alpha=tag(lgo,interval(0,1))", "sweep.search=tpe"], "only the tag log"),
        (["seed=int(interval(1,5))", "sweep.search=tpe"], "no search moves this key"),
        (["sweep=ckd/grid", "delta=int(interval(5,20))", "sweep.search=tpe"], "no search moves this key"),
        (["method=interval(0,1)"], "a group has no range"),
        (["sweep.search=random"], "sweep.search should be 'grid', 'halving' or 'tpe'"),
        (["sweep.rungs=[0.5,0.1]"], "rising shares between 0 and 1"),
        (["sweep.rungs=[0.5,1]"], "rising shares between 0 and 1"),
        (["sweep.serch=tpe"], "Did you mean sweep.search"),
    ],
)
def test_what_cannot_be_searched_is_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        expand(overrides, shipped_library())


def study_of(tmp_path, trials, *overrides, name="journal"):
    from kdbench.sweep.search.tpe import Study

    return Study(command_line_axes(overrides, shipped_library()), trials, tmp_path / name)


def explored(study, score):
    tried = []
    while asked := study.ask(4):
        study.save()
        for trial, values in asked:
            study.tell(trial, score(*values))
            tried.append(values)
    return tried


SPACE = ("lr=tag(log,interval(1e-6,1e-1))", "epochs=int(interval(1,9))", "select=last,best")


def near_the_optimum(lr, *_others):
    return -abs(math.log10(lr) + 4)


@pytest.mark.slow
def test_tpe_closes_in_and_a_larger_budget_only_adds_trials(tmp_path):
    tried = explored(study_of(tmp_path, 40, *SPACE), near_the_optimum)
    assert all(1e-6 <= lr <= 1e-1 and type(epochs) is int for lr, epochs, _ in tried)
    assert sum(near_the_optimum(*values) > -0.5 for values in tried[20:]) >= 10  # 4 by chance
    assert explored(study_of(tmp_path, 10, *SPACE, name="other"), near_the_optimum) == tried[:10]
    assert explored(study_of(tmp_path, 20, *SPACE, name="other"), near_the_optimum) == tried[:20]


def test_a_relaunch_proposes_the_same_points_even_if_scores_have_changed(tmp_path):
    first = explored(study_of(tmp_path, 12, *SPACE), lambda lr, *_: None if lr < 1e-3 else lr)
    assert explored(study_of(tmp_path, 12, *SPACE), near_the_optimum) == first
    (tmp_path / "journal").write_text("{")
    assert explored(study_of(tmp_path, 12, *SPACE), near_the_optimum) != first


def test_no_point_of_a_list_is_tried_twice(tmp_path):
    tried = explored(study_of(tmp_path, 9, "epochs=3,1,2", "alpha=0.1,0.5,0.9"), lambda epochs, _: epochs)
    assert len(set(tried)) == 9
