"""Real W&B, offline."""

import socket

import pytest
import wandb
import yaml

from kdbench.runs.tracking import choose_mode, flatten, obstacle_to_online
from tests.support.offline_wandb import offline_runs
from tests.support.probes import adding


def test_each_job_is_one_run_with_its_config_curves_and_summary(bench):
    out = bench.launch("-m", "method=ckd", "lambda_wr=0.1,1", "epochs=2", "wandb.mode=offline").out
    teacher, *students = offline_runs(bench.output_dir)

    assert "wandb sync" in out
    assert [run.info.job_type for run in (teacher, *students)] == ["teacher", "student", "student"]
    assert len({run.info.run_group for run in (teacher, *students)} - {""}) == 1
    assert [run.config["lambda_wr"] for run in students] == [0.1, 1]
    for mirror, run in zip(students, bench.students(), strict=True):
        assert mirror.config["run_id"] == run.result["id"]
        assert (
            mirror.config.items() >= flatten(yaml.safe_load((run.folder / "config.yaml").read_text())).items()
        )
        assert all(mirror.summary[key] == run.result[key] for key in ("steps", "parameters", "train_seconds"))
        assert all(
            row.items() >= record.items() for row, record in zip(mirror.history, run.curve, strict=True)
        )
        assert {key for key in mirror.history[0] if key.startswith("terms/")} == {
            f"terms/{name}"
            for name in ("task", "soft", "word_pair", "word_angle", "layer_pair", "layer_angle")
        }
        assert mirror.summary["dev/accuracy"] == run.result["metrics"]["dev"]["accuracy"]
        assert mirror.summary["teacher/dev/accuracy"] == run.result["teacher_metrics"]["dev"]["accuracy"]


def test_a_failed_run_is_marked_as_failed(bench):
    bench.attempt("method=finetune", *adding("Reciprocal"), "+terms.reciprocal.of=0", "wandb.mode=offline")
    assert [run.exit_code for run in offline_runs(bench.output_dir)] == [1]


@pytest.fixture
def dead_server(monkeypatch, tmp_path):
    """No login, and as W&B's server a loopback port that is ours, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{held.getsockname()[1]}")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.delenv("WANDB_MODE")
        wandb.teardown()
        yield
        wandb.teardown()


@pytest.mark.usefixtures("dead_server")
def test_without_an_account_it_goes_offline_and_says_how_to_sync(bench):
    assert "you are not logged in" in bench.refusal("method=finetune", "wandb.mode=online")
    out = bench.launch("method=finetune", "wandb.mode=auto").out
    assert f'for run in {bench.output_dir}/wandb/offline-run-*; do wandb sync "$run"; done' in out
    assert len(offline_runs(bench.output_dir)) == 1
    assert "you are not logged in" in bench.call("dashboard", bench.output_dir).err


@pytest.mark.usefixtures("dead_server")
def test_with_an_account_but_no_network_it_goes_offline(bench, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert choose_mode("auto", bench.output_dir) == "offline"
    assert "does not answer" in bench.refusal("method=finetune", "wandb.mode=online")


@pytest.mark.usefixtures("dead_server")
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [("WANDB_MODE", "offline", "WANDB_MODE is offline"), ("WANDB_INIT_TIMEOUT", "soon", "does not start")],
)
def test_a_variable_that_stands_in_the_way_is_named(tmp_path, monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    assert cause in obstacle_to_online(tmp_path)
