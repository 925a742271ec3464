"""The limit on a sweep's points."""

import pytest

from kdbench.errors import UserError
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.search import size, stages
from kdbench.sweep.search.stages import SweepSpec, expand
from tests.support.launching import shipped_library

STAGED = """# @package _global_
sweep:
  axes: {epochs: [1, 2]}
  cases:
    plain: {method: kd}
    words: {method: ckd, terms.layer_pair.enabled: [true, false]}
  stages:
    search:
      axes:
        lr: {by: case, plain: [1e-5, 2e-5], default: [1e-5, 2e-5, 3e-5]}
        lambda_wr,lambda_ltr: [[0.1, 0.1], [1, 1]]
    final:
      axes: {seed: range(3)}
"""


@pytest.mark.parametrize(
    "overrides",
    [
        "method=kd,ckd,finetune seed=range(70000)",
        "method=glob(*) task=glob(glue/*) student=glob(*) seed=range(200)",
        "method=finetune,ckd lambda_wr=range(500) seed=range(400)",
        "seed=range(500) lr=range(1,1000) budget=401",
        "seed=shuffle(range(1000000000000))",
        "lr=range(0,1,1e-12)",
        "sweep=ckd/main seed=range(2000,6000)",
        "sweep=ckd/main max_train=range(1,200)",
    ],
)
def test_a_sweep_over_the_limit_is_refused_before_any_search_is_built(monkeypatch, overrides):
    monkeypatch.setattr(stages, "Search", None)
    with pytest.raises(UserError, match="more than 200,000 points"):
        SweepSpec.from_overrides(overrides.split(), shipped_library())


def test_the_count_is_that_of_the_points_that_would_be_built(tmp_path, monkeypatch):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/staged.yaml").write_text(STAGED)
    own = ConfigComposer.open(str(tmp_path))
    for overrides, composer, count in [
        ("method=finetune,ckd lambda_wr=0.1,1,10 terms.soft.weight=1,2 seed=0,1", shipped_library(), 14),
        ("lr=1,2,3 epochs=1,2,3 seed=0,1,2 budget=4", shipped_library(), 12),
        ("sweep=staged", own, 2 * (2 + 3) + 4 * (6 + 3)),
        ("sweep=staged budget=4", own, 2 * (2 + 3) + 4 * (4 + 3)),
    ]:
        monkeypatch.setattr(size, "MAX_POINTS", count)
        assert len(expand(overrides.split(), composer)) == count
        monkeypatch.setattr(size, "MAX_POINTS", count - 1)
        with pytest.raises(UserError, match="more than"):
            SweepSpec.from_overrides(overrides.split(), composer)


def test_a_range_that_steps_by_0_is_refused():
    with pytest.raises(UserError, match="cannot step by 0"):
        SweepSpec.from_overrides(["seed=range(0,5,0)"], shipped_library())
