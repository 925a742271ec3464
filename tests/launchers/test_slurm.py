"""On a real, private SLURM cluster."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from kdbench.launchers.slurm_request import split_into_arrays
from scripts import slurm_cluster
from tests.support.launching import ROOT, outcomes, until
from tests.support.probes import adding

SLURM = ("-m", "hardware=slurm", "hardware.cpus=1")


@pytest.fixture(scope="module")
def cluster_conf():
    if reason := slurm_cluster.obstacle():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory(
        prefix="slurm-", ignore_cleanup_errors=True
    ) as folder:  # a socket's path must be short
        try:
            yield slurm_cluster.start(Path(folder))
        finally:
            slurm_cluster.stop(Path(folder))


@pytest.fixture
def cluster(cluster_conf, monkeypatch):
    """Runs a SLURM command, and gives the words of its answer."""
    monkeypatch.setenv("SLURM_CONF", str(cluster_conf))
    monkeypatch.chdir(ROOT)

    def ask(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    yield ask
    if jobs := ask("squeue", "--noheader", "--format=%F"):
        ask("scancel", *jobs)


@pytest.mark.parametrize(
    ("tasks", "largest", "parallel"), [(1, 4, 9), (9, 4, 7), (9, 2, 2), (2500, 1001, 256)]
)
def test_arrays_stay_under_both_limits(tasks, largest, parallel):
    arrays = split_into_arrays(tasks, largest, parallel)
    assert [task for array in arrays for task in array.tasks] == list(range(tasks))
    assert all(len(array.tasks) <= largest and array.parallel >= 1 for array in arrays)
    assert sum(array.parallel for array in arrays if array.after is None) == parallel
    assert all(array.after is None or arrays[array.after].parallel == array.parallel for array in arrays)


@pytest.mark.slurm
def test_the_defining_command_runs_with_distinct_gpus_and_survives_its_launcher(
    bench, cluster, gate, tmp_path
):
    sweep = ("-m", "method=ckd", "task=glue/sst2", "lambda_wr=0.1,1,10", *adding("Gate"))
    on_cluster = (*sweep, *SLURM[1:], f"hardware.setup=['touch {tmp_path}/set-up']")
    first = bench.process(*on_cluster)
    until(lambda: gate.arrivals() == 3, 240)
    first.kill(), first.communicate()
    jobs = cluster("squeue", "--noheader", "--array", "--format=%A")
    assert "3 running" in bench.call("status", bench.output_dir).out

    second = bench.process(*on_cluster)
    assert any("Attached to 3 runs" in line for line in second.stdout)
    os.killpg(second.pid, signal.SIGINT)
    assert "3 running and 0 queued jobs" in (said := second.communicate()[0])
    assert f"scancel {cluster('squeue', '--noheader', '--format=%F')[0]}" in said

    gate.open()
    assert "Submitted" not in bench.launch(*on_cluster).out
    hardware = [run.result["hardware"] for run in bench.students()]
    assert {own["slurm_job"] for own in hardware} == set(jobs)
    assert len({own["visible_gpus"] for own in hardware}) == 3
    assert (tmp_path / "set-up").exists()
    here = bench.elsewhere("here")
    here.launch(*sweep)
    assert outcomes(bench) == outcomes(here)


@pytest.mark.slurm
def test_a_run_survives_a_time_limit_a_preemption_and_a_requeue(bench, cluster, gate, ready, tmp_path):
    run = (*ready, "method=one_to_one_masked", "epochs=4", *adding("Gate"))
    launcher = bench.process(*run, *SLURM, "wandb.mode=offline")
    events = [
        lambda job: cluster("scancel", "--signal=USR2", job),
        lambda job: cluster(
            "sbatch", "--partition=urgent", "--cpus-per-task=16", "--output=/dev/null", "--wrap=true"
        ),
        lambda job: cluster("scontrol", "requeue", job),
    ]
    for count, event in enumerate(events, 1):
        until(lambda: gate.arrivals() == count)  # noqa: B023
        (job,) = cluster("squeue", "--noheader", "--partition=main", "--format=%i")
        event(job)
        if count > 1:
            until(lambda: cluster("squeue", "--noheader", "--partition=main", "--format=%T") != ["RUNNING"])
        time.sleep(1)  # for the signal to reach it
        gate.open()
        until(lambda: list(bench.output_dir.glob(f"runs/*/checkpoints/step-*0{2 * count}.pt")))  # noqa: B023
        if count < len(events):
            (tmp_path / "gate").touch()
    output = launcher.communicate()[0]
    assert launcher.returncode == 0, output

    (survivor,), unbroken = bench.students(), bench.elsewhere("unbroken")
    unbroken.launch(*run)
    assert outcomes(bench) == outcomes(unbroken)
    assert (survivor.folder / "run.log").read_text().count("resuming after step") == 3
    tracked = [path.name.split("-", 3)[3] for path in bench.output_dir.glob("wandb/offline-run-*")]
    assert tracked == [survivor.result["wandb"]["id"]] * 4


@pytest.mark.slurm
def test_runs_share_jobs_arrays_are_split_and_a_dead_job_fails_only_its_own_run(bench, cluster):
    limits = ("hardware.runs_per_job=2", "hardware.max_parallel=3", "hardware.gpus=0")
    sweep = ("method=finetune", *adding("Fatal"))
    (bench.output_dir / "conf/sweep").mkdir(parents=True)
    (bench.output_dir / "conf/sweep/one_dies.yaml").write_text(
        "# @package _global_\nsweep:\n"
        "  cases: {dies: {+terms.fatal.dies: true, seed: 99}, lives: {seed: range(9)}}"
    )
    finished = bench.attempt(
        *SLURM, *limits, *sweep, "sweep=one_dies", "--config-dir", bench.output_dir / "conf"
    )
    assert (finished.status, len(bench.students())) == (1, 9)
    assert "1 run failed" in finished.err
    assert "its SLURM job ended as FAILED" in finished.err
    assert len(finished.out.split("Submitted 5 jobs as ")[1].split(".")[0].split(", ")) == 2
    assert len({run.result["hardware"]["slurm_job"] for run in bench.students()}) == 5


@pytest.mark.slurm
@pytest.mark.parametrize("wish", ["partition=nope", "gpu_type=h100", "cpus=64"])
def test_what_the_cluster_lacks_is_refused_before_anything_starts(bench, cluster, wish):
    refusal = bench.refusal(*SLURM, f"hardware.{wish}")
    assert wish.partition("=")[2] in refusal
    assert "urgent" in refusal
    assert not cluster("squeue", "--noheader")
