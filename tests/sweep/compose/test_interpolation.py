"""The quick way of resolving a point, on which the planning of large grids rests."""

import pytest

from kdbench.sweep.arithmetic import register_arithmetic
from kdbench.sweep.compose import interpolation
from kdbench.sweep.search.stages import SweepSpec
from tests.support.launching import ROOT, open_composer

CHOICES = [
    f"{group}={path.stem}"
    for group in ("method", "hardware", "preset", "teacher", "student")
    for path in sorted((ROOT / "conf" / group).glob("*.yaml"))
]


@pytest.mark.slow
def test_no_shipped_config_needs_omegaconf_for_the_whole_of_each_point():
    composer = open_composer()
    for choice in CHOICES:
        ((point,),) = SweepSpec.from_overrides([choice], composer).first_points().values()
        if "???" not in repr(point.tree):  # else it waits for a key of the user's
            assert "${" not in repr(interpolation._resolved(point.tree, point.tree, ())), choice


def test_the_world_size_is_read_anew(monkeypatch):
    register_arithmetic()
    assert interpolation.resolved({"ranks": "${world_size:}"}) == {"ranks": 1}
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert interpolation.resolved({"ranks": "${world_size:}"}) == {"ranks": 4}
