"""Kept weights, a full disk, and what `status` and `prefetch` do."""

import errno
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from kdbench.runs.store import Store
from tests.support.hub import MINILM, published
from tests.support.launching import outcomes
from tests.support.probes import adding

pytestmark = pytest.mark.slow


def with_weights(bench):
    return [run for run in bench.students() if (run.folder / "model").exists()]


def test_keep_best_leaves_each_groups_best_and_all_that_other_sweeps_kept(bench, ready):
    earlier = bench.train(*ready, "method=kd", "lr=1e-6")
    bench.launch("-m", *ready, "method=finetune,kd", "lr=1e-6,3e-3,1e-2,1e-3", "epochs=1", "keep=best")
    kept = [run for run in with_weights(bench) if run.folder != earlier.folder]
    assert len(with_weights(bench)) == 3
    for run in kept:
        rivals = [other for other in bench.students()[1:] if other.result["method"] == run.result["method"]]
        assert run.result["metrics"]["dev"]["accuracy"] == max(
            own.result["metrics"]["dev"]["accuracy"] for own in rivals
        )


def test_keep_none_leaves_results_and_teachers(bench):
    run = bench.train("keep=none")
    assert not with_weights(bench)
    assert run.predictions()["prediction"]
    assert (bench.teachers()[0].folder / "model").exists()
    assert "were not kept" in bench.launch().err


def test_the_plan_estimates_disk_use_and_warns_if_it_will_not_fit(bench, monkeypatch):
    sweep = ("-m", "seed=range(8)")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    finished = bench.launch(*sweep, "dry_run=true")
    assert "Set keep=best" in finished.err
    assert "Time: about" in finished.out
    megabytes = float(finished.out.split("Disk: about ")[1].split(" MB")[0])
    bench.launch(*sweep)
    used = sum(file.stat().st_size for file in (bench.output_dir / "runs").rglob("*") if file.is_file())
    assert used <= 1e6 * megabytes <= 4 * used


def test_a_full_disk_fails_only_the_run_that_cannot_be_saved(bench, monkeypatch):
    def no_space(*_args, **_options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run = ("method=finetune", "checkpoint.every_steps=1")
    monkeypatch.setattr(torch, "save", no_space)
    assert "cannot write a checkpoint" in bench.launch(*run).err
    before = outcomes(bench)
    with monkeypatch.context() as patch:
        patch.setattr("kdbench.training.run.save_classifier", no_space)
        finished = bench.attempt("-m", *run, "seed=0,1")
    assert (finished.status, outcomes(bench)) == (1, before)
    assert "is full" in finished.err
    assert "1 to retry" in bench.launch("-m", *run, "seed=0,1").out


def test_status_names_states_and_causes_without_pytorch(bench):
    bench.attempt("-m", "method=finetune", *adding("Reciprocal"), "+terms.reciprocal.of=0,1,2,3")
    first, second, _ = bench.students()
    (first.folder / "result.json").write_text("{")
    shutil.rmtree(second.folder)
    code = "import sys; from kdbench.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    out = subprocess.run(
        [sys.executable, "-c", code, "status", bench.output_dir], capture_output=True, text=True, check=True
    ).stdout
    assert "1 done, 1 failed, 1 damaged, 1 waiting" in out
    assert "reciprocal is not finite" in out
    assert "To go on with" in out
    assert "holds no runs" in bench.call("status", bench.output_dir / "cache").err


def test_after_prefetch_a_sweep_runs_with_the_hub_offline(bench, tmp_path, monkeypatch):
    published(MINILM, weights=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    bench.defaults = [
        "task=demo",
        "preset=laptop",
        "max_train=8",
        "max_eval=8",
        "epochs=1",
        "teacher.epochs=1",
    ]
    bench.defaults += ["wandb.mode=disabled", "hardware.threads=1"]

    assert bench.call("prefetch", *bench.arguments()).status == 0
    tokenised = set(bench.output_dir.glob("cache/tokens/*"))
    assert tokenised
    assert list(tmp_path.glob("hub/*/snapshots/*/model.safetensors"))
    assert not (bench.output_dir / "runs").exists()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    bench.launch()
    assert set(bench.output_dir.glob("cache/tokens/*")) == tokenised
    assert len(list(bench.output_dir.glob("runs/*/result.json"))) == 2


def test_under_force_an_old_score_cannot_beat_a_new_one(bench):
    sweep = ("-m", "method=finetune", "seed=0,1", "keep=best")
    bench.launch(*sweep)
    if with_weights(bench)[0].result["seed"] == 0:  # the holder must be redone last
        sweep = (*sweep, "seed=1,0")
    (holder,) = with_weights(bench)
    (holder.folder / "result.json").write_text(
        json.dumps(holder.result | {"metrics": {"dev": {"accuracy": 2}}})
    )
    seen, start = [], Store.start
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Store, "start", lambda store, run: seen.append(len(with_weights(bench))) or start(store, run)
        )
        bench.launch(*sweep, "force=true")
    assert seen == [1, 2]
    assert len(with_weights(bench)) == 1
