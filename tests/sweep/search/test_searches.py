"""Halving and tpe, launched on tiny models."""

import json
import re
import shlex
import signal
import sys

import pytest

from kdbench.report.results.records import read_store
from kdbench.report.results.status import manifests, run_states
from kdbench.report.writing import Report
from kdbench.runs.rungs import Rungs
from kdbench.runs.store import Store
from kdbench.training import execute
from kdbench.training.loop.trainer import Trainer
from kdbench.training.loop.weight_average import WeightAverage
from tests.support.launching import outcomes, until
from tests.support.probes import adding

pytestmark = pytest.mark.slow

HALVING = ("-m", "sweep.search=halving", "sweep.rungs=[0.25,0.5]", "sweep.reduction=2", "sweep.finalists=1")
GRID = ("epochs=3", "train.max_steps=8", "lr=1e-4,3e-3", "temperature=1,4")  # rungs at steps 2 and 4
ALONE = ("method=finetune", "epochs=3", "train.max_steps=8")
RATES = (*ALONE, "lr=1e-5,1e-4,1e-3,3e-3")
TPE = ("-m", "sweep.search=tpe", "sweep.parallel=2", *ALONE, "lr=tag(log,interval(1e-5,1e-2))")


@pytest.fixture
def steps(monkeypatch):
    """The number of each step that this process takes."""
    taken, step = [], Trainer.training_step
    monkeypatch.setattr(
        Trainer, "training_step", lambda self, info: taken.append(info.step) or step(self, info)
    )
    return taken


def states(bench):
    store = Store(bench.output_dir)
    return {run: state.state for run, state in run_states(store, manifests(store)[0]).items()}


def rungs(bench):
    found = {folder.path.name: Rungs.read(folder) for folder in Store(bench.output_dir).runs()}
    return {run: (record.losses, record.step) for run, record in found.items() if record}


def figures(bench):
    document = Report.from_runs(read_store(Store(bench.output_dir))).document
    return [figure for figure in document.figures if figure.name.startswith("expected")]


def test_a_survivor_is_the_full_grids_run_and_a_later_full_grid_reuses_every_step(bench, ready, steps):
    grid = (*ready, *GRID, "select=best", *adding("Projected"))
    planned = bench.launch(*HALVING, *grid, "dry_run=true").out
    assert "at most 16 steps, 50.0% of the full grid's 32" in planned
    assert "4 points to 25% of their steps, 2 to 50%, 1 to the end" in planned
    assert "left 3 runs paused" in bench.launch(*HALVING, *grid).out
    assert len(steps) == 16
    (survivor,) = outcomes(bench)
    losses = {run: record[0] for run, record in rungs(bench).items()}
    assert survivor == min((run for run in losses if 0.5 in losses[run]), key=lambda run: losses[run][0.5])

    status = bench.call("status", bench.output_dir).out
    assert "1 done, 3 paused" in status
    assert "To go on" not in status
    tables = {
        table.name: table for table in Report.from_runs(read_store(Store(bench.output_dir))).document.tables
    }
    assert (len(tables["paused"].rows), len(tables["runs"].rows)) == (3, 1)
    assert not any(row[1].text == "paused" for table in tables.values() for row in table.rows)
    assert "1 done" in bench.launch(*HALVING, *grid).out
    assert len(steps) == 16

    bench.launch("-m", *grid)
    assert len(steps) == 32
    assert not list(bench.output_dir.glob("runs/*/checkpoints"))
    (unbroken := bench.elsewhere("unbroken")).launch("-m", *grid)
    assert outcomes(bench) == outcomes(unbroken)
    (figure,) = figures(bench)
    assert b"points tried" in figure.rendered("svg")["svg"]


def test_checkpoints_keep_to_their_budget_and_a_survivor_without_one_is_the_same(bench, steps):
    bench.launch(*HALVING, *RATES)
    size = max(path.stat().st_size for path in bench.output_dir.glob("runs/*/checkpoints/*"))
    assert len(list(bench.output_dir.glob("runs/*/checkpoints/*"))) == 3
    for room, taken in ((1, 18), (0, 24)):
        steps.clear()
        (tight := bench.elsewhere(f"room for {room}")).launch(
            *HALVING, *RATES, f"checkpoint.paused_gb={1.5 * room * size / 1e9}"
        )
        assert len(list(tight.output_dir.glob("runs/*/checkpoints/*"))) <= room
        assert outcomes(tight) == outcomes(bench)
        assert all(losses == rungs(bench)[run][0] for run, (losses, _) in rungs(tight).items())
        repeated = sum(Rungs.read(folder).repeated_steps for folder in Store(tight.output_dir).runs())
        assert 16 < len(steps) == 16 + repeated <= taken + 4 * room


def test_points_meet_only_their_own_method_and_task_and_seeds_go_on_together(bench, ready):
    grid = ("method=finetune,kd", "lr=1e-4,3e-3", "seed=1,2", "train.max_steps=2", "sweep.rungs=[0.5]")
    bench.launch(*HALVING, *ready, *grid)
    finished = [run.result for run in bench.students()]
    assert sorted(result["method"] for result in finished) == ["finetune", "finetune", "kd", "kd"]
    assert len({result["seedless_id"] for result in finished}) == 2
    planned = bench.plan(*HALVING[1:], *RATES, "task=glue/sst2,glue/mrpc", "max_eval=8,16")
    assert [len(contest.entrants) for contest in planned.stages[0].contests] == [4] * 4


@pytest.mark.parametrize("task", [("task=glue/stsb",), ("task=squad", "task.span.stride=8", "max_length=64")])
def test_other_kinds_of_task_are_halved(bench, task):
    bench.launch(*HALVING, *ALONE, *task, "lr=1e-5,3e-3", "epochs=4", "train.max_steps=4")
    first, second = (losses[0.25] for losses, _ in rungs(bench).values())
    assert 0 < first != second > 0
    assert sorted(states(bench).values()) == ["done", "paused"]


def test_a_rung_counts_the_main_phase_alone(bench, ready):
    grid = ("method=tinybert", "method.phases.intermediate.epochs=1", "lr=1e-4,3e-3", "sweep.rungs=[0.34]")
    assert "at most 10 steps" in bench.launch(*HALVING, *ready, *grid).out
    assert [step for _, step in rungs(bench).values()] == [4, 4]


def test_a_failed_point_loses_and_one_that_is_past_the_rung_needs_no_place(bench, monkeypatch):
    grid = (*ALONE, *adding("Signal"), *adding("Reciprocal"), "+terms.reciprocal.of=1")
    monkeypatch.setenv("STOP_WITH", "SIGINT")
    monkeypatch.setenv("STOP_AT", "5")
    assert bench.attempt(*grid).status == 130
    monkeypatch.delenv("STOP_AT")
    assert bench.attempt(*HALVING, *grid, "+terms.reciprocal.of=0,1,2,3").status == 1
    assert sorted(states(bench).values()) == ["done", "done", "failed", "paused"]
    assert ({0.25: None, 0.5: None}, 5) in rungs(bench).values()


def test_a_key_that_no_rung_can_see_gets_a_warning(bench):
    err = bench.launch(*HALVING, *ALONE, "lr=1e-3", "select=last,best").err
    assert err.count("points that differ in select have the same loss") == 1
    assert "same loss" not in bench.launch(*HALVING, *ALONE, "lr=1e-4,3e-3").err


def test_force_trains_paused_runs_again(bench, steps):
    bench.launch(*HALVING, *RATES)
    before = rungs(bench)
    assert "those that lose at a rung" in " ".join(bench.launch(*HALVING, *RATES, "force=true").err.split())
    assert len(steps) == 32
    assert rungs(bench) == before


def test_wandb_tells_a_paused_run_from_a_result(bench, monkeypatch):
    summaries = []
    monkeypatch.setattr(execute.Tracker, "finish", lambda _, summary: summaries.append(summary))
    bench.launch(*HALVING, *ALONE, "lr=1e-5,3e-3")
    assert [(summary["paused"], "score" in summary) for summary in summaries] == [
        *[(True, False)] * 2,
        (False, True),
    ]


def staged(tmp_path, search, axes, trains="student"):
    stages = {"search": {"axes": axes, "trains": trains}, "final": {"axes": {"seed": [1, 2]}}}
    (tmp_path / "sweep").mkdir()
    content = json.dumps({"sweep": {**search, "stages": stages}})
    (tmp_path / "sweep/mine.yaml").write_text(f"# @package _global_\n{content}")
    return "--config-dir", tmp_path, "sweep=mine"


@pytest.mark.parametrize(
    ("search", "axes", "trains"),
    [
        ({"search": "halving", "rungs": [0.34], "finalists": 1}, {"teacher.seed": [1, 2, 3]}, "teacher"),
        (
            {"search": "tpe"},
            {"alpha": "interval(0.1,0.9)", "lr,temperature": [[1e-3, 1], [3e-3, 2]]},
            "student",
        ),
    ],
)
def test_a_stages_pick_goes_on_to_its_seeds(bench, tmp_path, search, axes, trains):
    finished = bench.launch(*staged(tmp_path, search, axes, trains), "budget=3")
    assert "The best of 3 in search" in finished.out
    assert "Warning" not in finished.err
    (sweep,), _ = manifests(Store(bench.output_dir))
    (pick,) = next(stage.picks for stage in sweep.stages if stage.picks)
    assert pick.finished == (1 if trains == "teacher" else 3)
    assert [sweep.settings[run] for run in sweep.final_runs] == [pick.settings | {"seed": n} for n in (1, 2)]
    assert "To go on" not in bench.call("status", bench.output_dir).out
    again = bench.call(*shlex.split(bench.students()[-1].result["command"])[1:])
    assert ("1 student runs: 1 done" in again.out, again.err) == (True, "")


def test_tpe_prunes_and_a_relaunch_trains_nothing(bench, steps):
    search = (*TPE, "budget=8", "sweep.prune=true", "sweep.rungs=[0.5]")
    planned = bench.launch(*search, "dry_run=true").out
    assert "8 student runs" in planned
    assert "at most 64 steps" in planned
    bench.launch(*search)
    found, taken = states(bench), len(steps)
    paused = list(found.values()).count("paused")
    assert (len(found), taken) == (8, 64 - 4 * paused)
    assert 0 < paused <= 4
    bench.launch(*search)
    assert (states(bench), len(steps)) == (found, taken)
    assert not figures(bench)
    run = bench.students()[-1]
    assert bench.launch(*run.result["command"].split()[2:]).out.count("1 student runs: 1 done")


def test_tpe_gives_up_if_nothing_finishes(bench):
    assert bench.attempt(*TPE, "budget=50", *adding("Reciprocal"), "+terms.reciprocal.of=0").status == 1
    assert list(states(bench).values()) == ["failed"] * 4


@pytest.mark.parametrize(
    "search", [(*HALVING, *RATES), (*TPE, "budget=6", "sweep.prune=true", "sweep.rungs=[0.5]")]
)
def test_a_local_search_that_is_killed_ends_as_an_unbroken_one(bench, start, warm, search):
    (unbroken := bench.elsewhere("unbroken")).launch(*search)
    local = (*search, "hardware=local", "hardware.slots=2")
    for moment in (lambda: rungs(bench), lambda: outcomes(bench)):
        launch = start(*local)
        until(moment)
        launch.signal_all(signal.SIGKILL)
        launch.wait()
        until(lambda: not launch.processes())  # noqa: B023
    assert start(*local).wait() == 0
    assert (outcomes(bench), states(bench)) == (outcomes(unbroken), states(unbroken))
    assert rungs(bench) == rungs(unbroken)


@pytest.mark.parametrize(
    "moment", ["kdbench.training.pausing.PausedCheckpoints.admit", "kdbench.runs.rungs.Rungs.save"]
)
def test_a_stop_in_the_midst_of_a_pause_loses_no_step(bench, steps, monkeypatch, moment):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(moment, stop)
        assert bench.attempt(*HALVING, *RATES).status == 130
    assert "To go on" in bench.call("status", bench.output_dir).out
    bench.launch(*HALVING, *RATES)
    assert len(steps) == 16
    (unbroken := bench.elsewhere("unbroken")).launch(*HALVING, *RATES)
    assert rungs(bench) == rungs(unbroken)


def test_a_stop_amid_the_averaged_steps_changes_no_rungs_loss(bench, monkeypatch):
    search = (*HALVING, *ALONE, "lr=1e-3,3e-3", "sweep.rungs=[0.75]", "checkpoint.every_steps=1")
    step = Trainer.training_step

    def stop_in_the_sixth(self, info):
        if info.step == 5:
            raise KeyboardInterrupt
        return step(self, info)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "training_step", stop_in_the_sixth)
        assert bench.attempt(*search).status == 130
    bench.launch(*search)
    (unbroken := bench.elsewhere("unbroken")).launch(*search)
    assert rungs(bench) == rungs(unbroken)
    monkeypatch.setattr(WeightAverage, "observe", lambda *_: None)
    (unaveraged := bench.elsewhere("unaveraged")).launch(*search)
    assert rungs(bench) != rungs(unaveraged)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("-m", "sweep.search=halving", *RATES), "a run of 8 steps is too short to halve"),
        ((*HALVING, *RATES, "sweep.rungs=[0.1,0.5]"), "a run of 8 steps is too short for these"),
        (TPE, "Add budget="),
        ((*TPE, "budget=3", "epochs=interval(1,3)"), "should be a whole number"),
        ((*TPE, "budget=3", "train.warmup=interval(0,2)"), "train.warmup=2"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_launch(bench, overrides, message):
    assert message in bench.refusal(*overrides)


def test_keys_that_the_search_does_not_read_get_a_warning_and_only_tpe_imports_optuna(bench, monkeypatch):
    for name in [name for name in sys.modules if name.endswith((".search.tpe", ".launch.trials"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "optuna", None)
    warnings = bench.launch("-m", "sweep.search=halving", "sweep.prune=true", *ALONE, "lr=1e-4,1e-3").err
    assert "sweep.prune will have no effect: sweep.search is halving" in warnings
    assert "sweep.search will have no effect: no method and task has over" in warnings


def test_halving_plans_a_tenth_of_ckds_grid_even_without_checkpoints(bench, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    words = ("sweep=ckd/grid", "task=glue/rte", "sweep.search=halving", "dry_run=true")  # its shortest runs
    out = bench.call("run", f"output_dir={bench.output_dir}", *words).out
    assert "1200 points to 4% of their steps" in out
    shares = re.search(r"([\d.]+)% of the full grid.*at most ([\d.]+)% if all do", out, re.DOTALL).groups()
    assert 4 < float(shares[0]) < float(shares[1]) <= 10
