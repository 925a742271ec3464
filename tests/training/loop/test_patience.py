import pytest

from kdbench.training.loop import trainer
from tests.support import plugins
from tests.support.launching import same_weights
from tests.support.probes import adding

RUN = ("method=finetune", "lr=1e-3", "epochs=8", "train.score_steps=2")  # 3 steps an epoch


@pytest.fixture
def scripted(monkeypatch):
    """Makes the scorings see these scores, in turn and across launches."""

    def scripted(*scores):
        coming = iter(scores)
        monkeypatch.setattr(trainer, "selection_score", lambda _: next(coming))

    return scripted


def test_a_run_stops_when_its_patience_ends_and_keeps_its_best_step(bench, scripted):
    scripted(1, 1, 3, 2, 3, 1)
    run = bench.train(*RUN, "select=best", "train.patience=3")
    assert [record["step"] for record in run.curve if "dev/accuracy" in record] == [2, 4, 6, 8, 10, 12]
    assert [run.result[key] for key in ("steps", "planned_steps", "selected_step")] == [12, 24, 6]
    scripted(1, 1, 3, *[0] * 9)
    unstopped = bench.train(*RUN, "select=best")
    assert unstopped.result["steps"] == 24
    assert same_weights(run, unstopped)
    assert run.predictions() == unstopped.predictions()


@pytest.mark.parametrize("killed_at", [5, 8])  # between two scorings, and at the one that stops it
def test_a_resumed_run_stops_at_the_same_step(bench, scripted, monkeypatch, killed_at):
    run = (*RUN, "train.patience=2", *adding("Signal"))
    scripted(1, 2, 2, 1)
    unbroken = bench.elsewhere("unbroken").train(*run)
    scripted(1, 2, 2, 1)
    monkeypatch.setenv("STOP_WITH", "SIGINT")
    monkeypatch.setenv("STOP_AT", str(killed_at))
    assert bench.attempt(*run).status == 130
    monkeypatch.delenv("STOP_AT")
    resumed = bench.train(*run)
    assert resumed.result["steps"] == 8
    assert resumed.curve == unbroken.curve
    assert same_weights(resumed, unbroken)


def test_scoring_by_steps_is_in_the_id_only_where_it_chooses(bench):
    def run_id(*overrides):
        return bench.plan("method=finetune", *overrides).students[0].spec.id

    assert run_id("train.score_steps=2") == run_id() != run_id("train.patience=2")
    assert run_id("select=best", "train.score_steps=2") != run_id("select=best")
    reads, ignores = (
        f"+train.callbacks.own._target_={plugins.__name__}.{name}" for name in ("Stopping", "Average")
    )
    assert run_id(reads, "train.score_steps=2") != run_id(reads)
    assert run_id(ignores, "train.score_steps=2") == run_id(ignores)


def test_a_report_says_that_dev_steered_the_rate_and_a_callback(bench, tmp_path):
    callback = f"+train.callbacks.own._target_={plugins.__name__}.Stopping"
    bench.train("method=finetune", "train.schedule=reduce_lr_on_plateau", callback)
    bench.call("collect", tmp_path / "runs.csv", bench.output_dir)
    bench.call("report", tmp_path / "runs.csv", "--out", tmp_path / "pooled")
    assert "dev: rate, callbacks" in (tmp_path / "pooled/results.csv").read_text()
    assert "callbacks read the dev scores" in (tmp_path / "pooled/results.md").read_text()
