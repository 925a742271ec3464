import shutil
import signal
from dataclasses import replace

import pytest

from tests.support.forking import ForkedLaunch
from tests.support.launching import Run, same_weights
from tests.support.probes import adding

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("resume")]

# Three steps an epoch.
RUN = ("method=ckd", "epochs=3", "lr=1e-3", "log.every=2", *adding("Projected"), *adding("Signal"))


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("unbroken")


@pytest.fixture
def unbroken(bench, shared_store):
    """The store of all tests' unbroken runs. Once it has the teacher, a test starts with a copy of that."""
    shared = replace(bench, output_dir=shared_store)
    for teacher in shared.teachers():
        shutil.copytree(teacher.folder, bench.output_dir / "runs" / teacher.folder.name)
    return shared


def stop(bench, monkeypatch, *overrides, at, name="SIGTERM"):
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", str(at))
        patch.setenv("STOP_WITH", name)
        return (
            ForkedLaunch(bench, *overrides).wait() if name == "SIGKILL" else bench.attempt(*overrides).status
        )


def assert_ends_as_unbroken(bench, reference, *overrides, after):
    assert not bench.students()
    assert f"resuming after step {after} of" in bench.launch(*overrides).out
    (resumed,) = bench.students()
    unbroken = Run(reference.output_dir / "runs" / resumed.folder.name)
    if not unbroken.folder.exists():
        reference.launch(*overrides)
    assert same_weights(resumed, unbroken)
    assert resumed.curve == unbroken.curve
    assert resumed.result["metrics"] == unbroken.result["metrics"]


def test_a_run_killed_in_mid_epoch_ends_as_an_unbroken_one(bench, unbroken, monkeypatch):
    run = (*RUN, "select=last", "checkpoint.every_steps=4")
    assert stop(bench, monkeypatch, *run, at=6, name="SIGKILL") == -signal.SIGKILL
    assert_ends_as_unbroken(bench, unbroken, *run, after=4)


@pytest.mark.parametrize(
    ("name", "at", "select"), [("SIGINT", 5, "last"), ("SIGTERM", 6, "best"), ("SIGTERM", 9, "last")]
)
def test_a_signal_saves_the_step_that_it_came_in(bench, unbroken, monkeypatch, name, at, select):
    run = (*RUN, f"select={select}")
    assert stop(bench, monkeypatch, *run, at=at, name=name) == 128 + signal.Signals[name]
    assert_ends_as_unbroken(bench, unbroken, *run, after=at)


@pytest.mark.usefixtures("onednn_at_any_width")
def test_a_run_that_multiplies_through_onednn_resumes_bit_for_bit(bench, monkeypatch):
    stop(bench, monkeypatch, *RUN, at=5)
    assert_ends_as_unbroken(bench, bench.elsewhere("unbroken"), *RUN, after=5)
    assert bench.students()[0].result["hardware"]["onednn"]


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(bench, unbroken, monkeypatch, damage):
    run = (*RUN, "select=last", "checkpoint.every_steps=1")
    stop(bench, monkeypatch, *run, at=5)
    newest = max(bench.output_dir.glob("runs/*/checkpoints/*.pt"))
    whole, half = newest.read_bytes(), newest.stat().st_size // 2
    newest.write_bytes(whole[:half] + (b"" if damage == "cut" else b"\1" * 999 + whole[half + 999 :]))
    assert_ends_as_unbroken(bench, unbroken, *run, after=4)


@pytest.mark.parametrize(
    ("overrides", "at"),
    [
        ("method=fsd gamma_g=5 gamma_m=0.01 memory_size=5", 4),
        ("method=one_to_one_masked", 4),
        ("method=tinybert intermediate_epochs=2 +terms.signal.phase=intermediate", 4),
        ("method=tinybert intermediate_epochs=2 +terms.signal.phase=intermediate", 6),
        ("method=tinybert intermediate_epochs=2", 1),
        ("method=reptile meta_lr=1e-3", 8),
        ("method=metadistil meta_lr=1e-3", 8),
        ("method=theseus", 4),
    ],
)
def test_every_kind_of_state_resumes_exactly(bench, unbroken, monkeypatch, overrides, at):
    run = ("epochs=3", "lr=1e-3", *adding("Signal"), *overrides.split())
    assert stop(bench, monkeypatch, *run, at=at) == 128 + signal.SIGTERM
    (checkpoint,) = bench.output_dir.glob("runs/*/checkpoints/*.pt")
    shutil.rmtree(bench.output_dir / "cache")
    assert_ends_as_unbroken(bench, unbroken, *run, after=int(checkpoint.stem.removeprefix("step-")))
