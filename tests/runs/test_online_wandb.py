"""The real W&B client, against a mock server on loopback."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kdbench.runs import tracking
from kdbench.runs.tracking import Tracker, TrackingConfig, choose_mode, obstacle_to_online
from kdbench.runs.wandb_folders import count_unsynced
from tests.support.mock_wandb import STALL, USER, Refusal, serving
from tests.support.offline_wandb import offline_runs
from tests.support.probes import adding

pytestmark = pytest.mark.slow

ONLINE = ("method=finetune", "wandb.mode=online")
CURVE = [{"step": 1, "loss": 3}, {"step": 2, "loss": 2}, {"step": 2, "score": 0.5}, {"step": 3, "loss": 1}]


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as mock:
        yield mock


@pytest.fixture
def start(tmp_path):
    """Starts one and the same run, at each call."""
    return lambda mode="online": Tracker(TrackingConfig(mode=mode), tmp_path, tmp_path / "run")


def curve_of(mirror):
    return [{key: value for key, value in row.items() if key[0] != "_"} for row in mirror.history]


def follow(advice):
    """Runs the command that a message ends with."""
    command = re.search(r"(?:and then|later): (.*wandb sync .*)", advice)[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, shell=True, env=os.environ | {"PATH": path}, capture_output=True, timeout=300)


def test_an_interrupted_run_resumes_under_its_id_with_its_config_curve_and_summary(
    bench, server, monkeypatch
):
    overrides = (*ONLINE, "epochs=2", "log.every=2", "wandb.project=mine", *adding("Signal"))
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "5")
        patch.setenv("STOP_WITH", "SIGINT")
        bench.attempt(*overrides)
    (mirror,) = server.runs.values()
    assert mirror.exit_code == 1

    finished = bench.launch(*overrides)
    (run,) = bench.students()
    assert "resuming after step 5" in finished.out
    assert "wandb sync" not in finished.out
    assert "W&B" not in finished.err
    assert list(server.runs) == [run.result["wandb"]["id"]]
    assert run.result["wandb"]["mode"] == "online"
    assert (mirror.fields["project"], mirror.fields["groupName"]) == ("mine", run.result["wandb"]["group"])
    assert mirror.config.items() >= {"run_id": run.result["id"], "epochs": 2, "method": "finetune"}.items()
    assert curve_of(mirror) == run.curve
    assert mirror.summary["score"] == run.result["metrics"]["dev"]["accuracy"]
    assert mirror.exit_code == 0


@pytest.mark.parametrize("arrived", [0, 2, 3])
def test_a_resumed_run_sends_just_what_the_server_lacks_of_its_curve(server, start, arrived):
    first = start()
    for record in CURVE[:arrived]:
        first.log(record)
    first.finish(None)
    second = start()
    second.replay(CURVE)
    assert second.finish({})
    assert curve_of(server.runs[first.id]) == CURVE


def test_a_refused_start_logs_offline_and_the_result_says_so(bench, server):
    server.faults["UpsertBucket"] = Refusal(403, "permission denied")
    finished = bench.launch(*ONLINE)
    (run,), (mirror,) = bench.students(), offline_runs(bench.output_dir)
    assert "permission denied" in finished.err
    assert "lacks the logs of 1 run. " in finished.out
    assert (run.result["wandb"]["mode"], run.result["wandb"]["id"]) == ("offline", mirror.info.run_id)
    assert curve_of(mirror) == run.curve


@pytest.mark.parametrize("fault", [STALL, Refusal(500, "down")], ids=["silence", "retries"])
def test_a_start_that_times_out_logs_offline_under_the_same_id(server, start, tmp_path, monkeypatch, fault):
    first = start()
    first.finish(None)
    monkeypatch.setattr(tracking, "_SECONDS_TO_START", 0.5)
    server.faults["UpsertBucket"] = fault
    second = start()
    second.replay(CURVE)
    assert second.finish({})
    (mirror,) = offline_runs(tmp_path)
    assert (second.mode, mirror.info.run_id, curve_of(mirror)) == ("offline", first.id, CURVE)


def test_a_key_that_the_server_refuses_is_an_obstacle_and_a_node_with_one_logs_offline(
    server, start, tmp_path
):
    assert obstacle_to_online(tmp_path) is None
    server.faults["Viewer"] = Refusal(401, "user is not logged in")
    assert "wandb login --relogin" in obstacle_to_online(tmp_path)
    assert choose_mode("auto", tmp_path) == "offline"
    tracker = start("online")
    assert tracker.finish({})
    assert tracker.mode == "offline"


@pytest.mark.parametrize("status", [409, 410])  # the client retries the first until it times out
def test_a_deleted_runs_id_gives_way_to_a_new_one(server, start, monkeypatch, status):
    first = start()
    first.finish(None)
    server.delete(first.id, status)
    # Short for the refused id only, so that a busy machine has time to start the new one.
    monkeypatch.setattr(tracking, "_SECONDS_TO_START", 2)
    server.on_refusal = lambda: monkeypatch.setattr(tracking, "_SECONDS_TO_START", 30)
    second = start()
    second.replay(CURVE)
    assert second.finish({})
    assert second.mode == "online"
    assert second.id != first.id
    assert curve_of(server.runs[second.id]) == CURVE
    third = start()
    third.finish({})
    assert third.id == second.id


def test_uploads_that_time_out_are_left_for_the_sync_that_is_named(bench, server, monkeypatch):
    monkeypatch.setattr(tracking, "_SECONDS_TO_FINISH", 0.5)
    server.faults["file_stream"] = STALL
    finished = bench.launch(*ONLINE)
    (run,), (mirror,) = bench.students(), server.runs.values()
    assert "W&B timed out" in finished.err
    assert "lacks the logs of 1 run. " in finished.out
    assert not mirror.history

    server.faults.clear()
    follow(finished.err)
    assert curve_of(mirror) == run.curve
    assert mirror.summary["steps"] == run.result["steps"]
    assert count_unsynced(bench.output_dir, [run.folder]) == 0


@pytest.mark.parametrize("part", ["file_stream", "upload", "CreateRunFiles", "CommitArtifact"])
def test_refused_uploads_do_not_count_as_sent(server, start, tmp_path, part):
    server.faults[part] = Refusal(403, "the storage is full")
    tracker = start()
    tracker.log_media(lambda wandb: {"table": wandb.Table(columns=["a"], data=[[1]])})
    assert not tracker.finish({})
    assert count_unsynced(tmp_path, [tmp_path / "run"]) == 1


def test_the_advised_sync_uploads_each_run_once_and_passes_unreadable_files(bench, server, monkeypatch):
    bench = bench.elsewhere("my outputs")
    overrides = ("method=finetune", "wandb.mode=offline", "epochs=2", "log.every=2", *adding("Signal"))
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "5")
        patch.setenv("STOP_WITH", "SIGINT")
        bench.attempt(*overrides)
    (log,) = bench.output_dir.glob("wandb/offline-run-*/*.wandb")
    killed = bench.output_dir / "wandb/offline-run-20200101_000000-killed/run-killed.wandb"
    killed.parent.mkdir()
    killed.write_bytes(log.read_bytes()[:7])

    follow(bench.launch(*overrides).out)
    (run,), (mirror,) = bench.students(), server.runs.values()
    assert curve_of(mirror) == run.curve
    assert mirror.config["run_id"] == run.result["id"]
    assert mirror.exit_code == 0
    assert "wandb sync" not in bench.launch(*overrides).out


def test_a_sweeps_summary_is_retried_until_it_arrives(bench, server, monkeypatch):
    monkeypatch.setenv("WANDB_ENTITY", "team")
    grid = ("-m", *ONLINE, "seed=1,2")
    assert "W&B" not in bench.launch(*grid).err
    assert [run.fields["entity"] for run in server.runs.values()] == ["team", "team"]

    grid += ("report.enabled=true",)
    with monkeypatch.context() as patch:
        patch.setattr(tracking, "_SECONDS_TO_FINISH", 0.5)
        patch.setitem(server.faults, "upload", STALL)
        assert "lacks the logs of 1 run. " in bench.launch(*grid).out
    assert "wandb sync" not in bench.launch(*grid).out
    ((name, summary),) = (own for own in server.runs.items() if own[1].fields["jobType"] == "summary")
    assert (summary.summary["finished_runs"], summary.exit_code) == (2, 0)
    table = json.loads(server.files[f"{name}/{summary.summary['tables/scores']['path']}"])
    assert table["data"][0][0] == "finetune (undistilled)"
    assert len(list(bench.output_dir.glob(f"wandb/*run-*-{name}*"))) == 2
    bench.launch(*grid)
    assert len(list(bench.output_dir.glob(f"wandb/*run-*-{name}*"))) == 2


def test_the_dashboard_is_saved_once_for_each_entity_and_then_updated(bench, server, monkeypatch):
    def save(*flags):
        finished = bench.call("dashboard", bench.output_dir, *flags)
        assert finished.status == 0, finished.err
        return re.search(r"^Saved .*: (\S+)", finished.out, re.MULTILINE)[1]

    run = bench.train("method=finetune")
    url = save()
    (view,) = server.views.values()
    assert url.startswith(f"{server.url}/{USER}/kdbench?nw=")
    assert run.result["id"] in view["spec"]

    spec = view["spec"]
    view["spec"] = spec.replace(run.result["id"], "outdated").replace("Curves", "Outdated")
    assert save() == url
    (view,) = server.views.values()
    assert run.result["id"] in view["spec"]
    assert "outdated" not in view["spec"].lower()

    server.views.clear()
    assert save() != url
    monkeypatch.setenv("WANDB_ENTITY", "team")
    assert save() == save()
    save("--entity", "lab")
    assert [view["entityName"] for view in server.views.values()] == [USER, "team", "lab"]

    server.faults["View"] = Refusal(403, "permission denied")
    refused = bench.call("dashboard", bench.output_dir)
    assert (refused.status, len(server.views)) == (2, 3)
    assert "permission denied" in refused.err
