"""On real, private SLURM clusters. A job that trains costs a start of PyTorch, so there are few of them."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import kdbench
from kdbench.launchers import slurm
from kdbench.runs import slurm_queue
from scripts import slurm_cluster
from tests.support import ranks, replay
from tests.support.crowding import HUNGRY
from tests.support.launching import ROOT, outcomes, until
from tests.support.notebooks import Notebook
from tests.support.probes import adding

pytestmark = pytest.mark.slurm

SLURM = ("-m", "hardware=slurm", "hardware.cpus=1")
MAX_JOBS = 8


@contextmanager
def running_cluster(**limits):
    if reason := slurm_cluster.obstacle():
        pytest.skip(reason)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-", ignore_cleanup_errors=True) as folder:
        try:
            yield slurm_cluster.start(Path(folder), **limits)
        finally:
            slurm_cluster.stop(Path(folder))


@pytest.fixture(scope="module")
def cluster_conf():
    with running_cluster() as conf:
        yield conf


def ask(*command):
    """Runs a SLURM command, and gives the words of its answer."""
    environment = {name: os.environ[name] for name in ("PATH", "SLURM_CONF")}
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout.split()


def queued(field, *filters):
    return ask("squeue", "--noheader", "--array", f"--format={field}", *filters)


@pytest.fixture(autouse=True)
def _cluster(cluster_conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster_conf))
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(slurm, "_LONGEST_PAUSE", 1)
    monkeypatch.setattr(slurm, "_DOUBT_AFTER_DEATH", 2)
    yield
    monkeypatch.setenv("SLURM_CONF", str(cluster_conf))
    if jobs := queued("%F"):
        ask("scancel", *jobs)
        until(lambda: not queued("%F"))


@pytest.fixture
def replayed(bench, monkeypatch):
    """Trains a sweep here. SLURM's jobs then only copy its runs, with no PyTorch, and note when they ran."""

    def replayed(*sweep):
        (source := bench.elsewhere("source")).launch("-m", *sweep)
        monkeypatch.setenv("REPLAY_FROM", str(source.output_dir))
        monkeypatch.setattr("kdbench.sweep.launch.app.run_job", replay.run_job)
        return source

    return replayed


@pytest.fixture
def network(tmp_path):
    """An override under which jobs note each host that Python looks up or connects to, and that record."""
    (folder := tmp_path / "watch").mkdir()
    (folder / "sitecustomize.py").write_text(
        "import sys\n"
        f"record = open({str(folder / 'record')!r}, 'a', buffering=1)\n"
        "print('watching', file=record)\n"
        "def hear(event, values):\n"
        "    if event == 'socket.getaddrinfo' or event == 'socket.connect' and type(values[1]) is tuple:\n"
        "        print(event, values, file=record)\n"
        "sys.addaudithook(hear)\n"
    )
    return f"export PYTHONPATH={folder}:$PYTHONPATH", folder / "record"


def test_the_defining_command_runs_with_distinct_gpus_and_survives_its_launcher(
    bench, start, gate, network, tmp_path
):
    sweep = ("-m", "method=ckd", "task=glue/sst2", "lambda_wr=0.1,1,10", *adding("Gate"))
    watch, record = network
    on_cluster = (*sweep, *SLURM[1:], f"hardware.setup=['touch {tmp_path}/set-up','{watch}']")
    first = start(*on_cluster)
    until(lambda: gate.arrivals() == 3, 240)
    first.kill()
    jobs = queued("%A")
    assert "3 running" in bench.call("status", bench.output_dir).out

    second = start(*on_cluster)
    until(lambda: "Attached to 3 runs" in second.output)
    second.signal_all(signal.SIGINT)
    assert second.wait() == 130
    assert "3 running and 0 queued jobs" in second.output
    assert f"scancel {queued('%F')[0]}" in second.output

    gate.open()
    assert "Submitted" not in bench.launch(*on_cluster).out
    hardware = [run.result["hardware"] for run in bench.students()]
    assert {own["slurm_job"] for own in hardware} == set(jobs)
    assert len({own["visible_gpus"] for own in hardware}) == 3
    assert (tmp_path / "set-up").exists()
    assert set(record.read_text().splitlines()) == {"watching"}
    here = bench.elsewhere("here")
    here.launch(*sweep)
    assert outcomes(bench) == outcomes(here)


@pytest.mark.parametrize(
    "search",
    [
        ("sweep.search=halving", "sweep.rungs=[0.67]", "sweep.finalists=1", "lr=1e-5,1e-4,3e-3"),
        ("sweep.search=tpe", "sweep.parallel=2", "budget=3", "lr=tag(log,interval(1e-5,1e-2))"),
    ],
    ids=["halving", "tpe"],
)
def test_a_search_survives_its_launcher(bench, start, gate, search):
    sweep = (*search, "method=finetune", *adding("Gate"))
    on_cluster = (*SLURM, *sweep, "hardware.gpus=0", "hardware.runs_per_job=3")
    first = start(*on_cluster)
    until(gate.arrivals, 240)
    first.kill()
    assert "1 running" in (status := bench.call("status", bench.output_dir).out)
    assert "queued" in status
    second = start(*on_cluster)
    until(lambda: "Attached to" in second.output)
    gate.open()
    assert second.wait() == 0
    assert (second.output.count("Attached to"), second.output.count("Submitted")) == (1, 1)
    (here := bench.elsewhere("here")).launch("-m", *sweep)
    assert outcomes(bench) == outcomes(here)
    assert "To go on" not in bench.call("status", bench.output_dir).out


def time_limit(job):
    ask("scancel", "--signal=USR2", job)


def preemption(_job):
    ask("sbatch", "--partition=urgent", "--cpus-per-task=16", "--output=/dev/null", "--wrap=true")
    until(lambda: queued("%T", "--partition=main") != ["RUNNING"])


def requeue(job):
    ask("scontrol", "requeue", job)
    until(lambda: queued("%T", "--partition=main") != ["RUNNING"])


def disturb(bench, gate, runs, events):
    """Each event meets the one job while all its runs are at the gate. They must save, and come again."""
    for count, event in enumerate(events, 1):
        until(lambda: gate.arrivals() == count * runs)  # noqa: B023
        (job,) = queued("%i", "--partition=main")
        event(job)
        time.sleep(1.5)  # for the signal to reach them
        gate.open()
        saved = f"runs/*/checkpoints/step-*0{2 * count}.pt"
        until(lambda: len(list(bench.output_dir.glob(saved))) == runs)  # noqa: B023
        if count < len(events):
            Path(os.environ["GATE"]).touch()


def test_a_run_survives_a_time_limit_a_preemption_and_a_requeue(bench, start, gate, ready):
    run = (*ready, "method=one_to_one_masked", "epochs=4", *adding("Gate"))
    launch = start(*run, *SLURM, "wandb.mode=offline")
    disturb(bench, gate, 1, [time_limit, preemption, requeue])
    assert launch.wait() == 0, launch.output

    (survivor,), unbroken = bench.students(), bench.elsewhere("unbroken")
    unbroken.launch(*run)
    assert outcomes(bench) == outcomes(unbroken)
    assert (survivor.folder / "run.log").read_text().count("resuming after step") == 3
    tracked = [path.name.split("-", 3)[3] for path in bench.output_dir.glob("wandb/offline-run-*")]
    assert tracked == [survivor.result["wandb"]["id"]] * 4


def test_a_run_on_two_nodes_saves_at_its_time_limit_and_ends_with_the_weights_of_one_device(
    bench, start, gate, ready, monkeypatch
):
    run = (*ready, "method=fcd", "max_train=17", "batch_size=8", *ranks.NO_DROPOUT, *adding("Gate"))
    with running_cluster(nodes=2) as conf, monkeypatch.context() as patch:
        patch.setenv("SLURM_CONF", str(conf))
        launch = start(*run, *SLURM, "hardware.devices_per_run=4", "hardware.nodes=2")
        until(lambda: gate.arrivals() == 4, 240)
        assert queued("%D %C %b") == ["2", "4", "gres:gpu:2"]
        time_limit(*queued("%i"))
        time.sleep(1.5)  # for the signal to reach them
        gate.open()
        assert launch.wait() == 0, launch.output
    (alone := bench.elsewhere("alone")).launch(*run)
    ranks.assert_alike(bench, alone, ranks=4)
    assert "resuming after step 2 of 3" in (bench.students()[0].folder / "run.log").read_text()


def test_runs_that_share_a_gpu_all_save_and_resume_and_one_crowded_out_finishes_alone(
    bench, start, gate, cases
):
    sweep = cases(pair="seed: range(2)", crowded="seed: 2, +terms.hungry.of: machine")
    sweep = ("method=finetune", "epochs=3", *adding("Gate"), *HUNGRY, *sweep)
    shared = (
        "hardware.runs_per_gpu=2",
        "hardware.runs_per_job=3",
        "hardware.cpus=2",
        "hardware.threads=null",
    )
    launch = start("hardware=slurm", *shared, *sweep)
    disturb(bench, gate, 2, [time_limit, preemption])
    assert launch.wait() == 0, launch.output

    first, second, crowded = sorted(bench.students(), key=lambda run: run.result["seed"])
    assert first.result["hardware"] == second.result["hardware"]
    assert first.result["hardware"]["visible_gpus"] in set("0123")
    assert first.result["hardware"]["slurm_job"] != crowded.result["hardware"]["slurm_job"]
    assert {run.result["hardware"]["threads"] for run in bench.students()} == {1}
    for run in (first, second):
        assert (run.folder / "run.log").read_text().count("resuming after step") == 2
    assert "1 run ran out of memory beside other runs, and finished alone" in launch.output
    assert "Lower hardware.runs_per_gpu" in launch.output
    (unbroken := bench.elsewhere("unbroken")).launch(*sweep)
    assert outcomes(bench) == outcomes(unbroken)


def test_runs_share_a_job_in_turn_and_a_dead_job_fails_only_its_own_run(bench, cases):
    sweep = cases(before="seed: 1", dies="seed: 2, +terms.fatal.dies: true", after="seed: 3")
    limits = ("hardware.runs_per_job=3", "hardware.gpus=0")
    finished = bench.attempt(*SLURM, *limits, "method=finetune", *adding("Fatal"), *sweep)
    assert (finished.status, [run.result["seed"] for run in bench.students()]) == (1, [1, 3])
    assert "1 run failed" in finished.err
    assert "its SLURM job ended as FAILED" in finished.err
    assert re.findall(r"Submitted (\d) job", finished.out) == ["1", "2"]
    assert len({run.result["hardware"]["slurm_job"] for run in bench.students()}) == 2


def most_at_once(jobs):
    return max(sum(other["start"] <= job["start"] < other["end"] for other in jobs) for job in jobs)


def test_a_wave_larger_than_the_cluster_holds_finishes_though_its_launcher_is_killed(
    bench, start, replayed, monkeypatch
):
    sweep = ("method=finetune", f"seed=range({MAX_JOBS + 2})", "max_train=16")
    source = replayed(*sweep)
    sweep = (*SLURM, *sweep, "hardware.max_parallel=2")
    with running_cluster(max_jobs=MAX_JOBS) as conf:
        monkeypatch.setenv("SLURM_CONF", str(conf))
        others = ask("sbatch", "--parsable", "--hold", "--array=0-3", "--wrap=true")  # leave room for 3
        first = start(*sweep)
        until(lambda: "Submitted" in first.output)
        first.kill()
        assert "limit on the number of jobs" in first.output
        second = start(*sweep)
        until(lambda: "Submitted" in second.output)
        ask("scancel", *others)
        (last,) = (run for run in source.students() if run.result["seed"] == MAX_JOBS + 1)
        shutil.copytree(last.folder, bench.output_dir / "runs" / last.folder.name)  # another sweep did it
        assert second.wait() == 0, second.output
    jobs = replay.jobs(source)
    assert sorted(seed for job in jobs for seed in job["seeds"]) == list(range(MAX_JOBS + 1))
    assert "Attached to" in second.output
    assert most_at_once(jobs) <= 2
    assert outcomes(bench) == outcomes(source)


def test_jobs_are_split_into_arrays_that_the_users_environment_cannot_redirect(bench, replayed, monkeypatch):
    sweep = ("method=finetune", "seed=range(9)", "max_train=16")
    source = replayed(*sweep)
    habits = {"SBATCH_PARTITION": "urgent", "SBATCH_JOB_NAME": "mine", "SQUEUE_PARTITION": "urgent"}
    allocation = {"SLURM_MEM_PER_CPU": "9", "SLURM_MEM_PER_NODE": "9", "SLURM_JOB_ID": "999"}
    for name, value in (habits | allocation | {"SBATCH_MEM_PER_CPU": "9"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(slurm, "_DOUBT_OTHERWISE", 0)  # a job that squeue hides would count as dead
    requests = ("runs_per_job=2", "max_parallel=3", "gpus=0", "partition=main", "memory_gb=1")
    out = bench.launch(*SLURM, *sweep, *(f"hardware.{wish}" for wish in requests)).out
    assert len(out.split("Submitted 5 jobs as ")[1].split(".")[0].split(", ")) == 2
    jobs = replay.jobs(source)
    assert sorted(len(job["seeds"]) for job in jobs) == [1, 2, 2, 2, 2]
    assert {job["partition"] for job in jobs} == {"main"}
    assert most_at_once(jobs) <= 3
    assert os.environ["SBATCH_PARTITION"] == "urgent"


@pytest.fixture
def quota(tmp_path, monkeypatch):
    """An sbatch that keeps its scripts, and refuses more than 2 jobs as a QOS does, which needs slurmdbd."""
    (folder := tmp_path / "bin").mkdir()
    (folder / "sbatch").write_text(
        f"""#!/bin/bash
        [ "$1" = --version ] && exit
        if [ "$1" = --test-only ]; then kind=trial script=$(cat); else kind=job script=$(cat "$1"); fi
        last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' <<< "$script")
        if (( $(squeue --noheader --array | wc -l) + ${{last:-0}} + 1 > ${{QUOTA:-2}} )); then
            echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
            echo "allocation failure: Job violates accounting/QOS policy (job submit limit, ...)" >&2
            exit 1
        fi
        echo "$script" > {folder}/$kind-$$
        exec {shutil.which("sbatch")} "$@" <<< "$script"
        """
    )
    (folder / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return lambda kind: [path.read_text() for path in folder.glob(f"{kind}-*")]


def test_a_users_quota_is_waited_for_and_each_job_is_what_was_tried(bench, replayed, quota):
    sweep = ("method=finetune", "seed=range(3)", "max_train=16")
    replayed(*sweep)
    finished = bench.launch(*SLURM, *sweep, "hydra.launcher.comment=tried")
    assert len(bench.students()) == 3
    assert finished.err.count("QOSMaxSubmitJobPerUserLimit") == 1

    def asked(scripts):  # but for what is an array's own
        own = r"#SBATCH --(job-name|array|dependency)=.*\n"
        return {re.sub(own, "", script).replace("%A_%a", "%j") for script in scripts}

    (script,) = asked(quota("job"))
    assert asked(quota("trial")) == {script}
    assert "--comment=tried" in script
    assert "wckey" not in script


def test_a_quota_of_no_jobs_is_refused(bench, quota, monkeypatch):
    monkeypatch.setenv("QUOTA", "0")
    assert "that limit allows you none" in bench.refusal(*SLURM)


def test_cancelling_the_jobs_ends_the_wave_also_for_a_launcher_that_attached(bench, start, quota):
    held = (*SLURM, "method=finetune", "seed=range(4)", "+hydra.launcher.additional_parameters.hold=true")
    first = start(*held)
    until(lambda: "Submitted 2 jobs" in first.output)
    first.kill()
    second = start(*held)
    until(lambda: "Attached to 2 runs" in second.output)
    ask("scancel", *queued("%F"))
    assert second.wait() == 1
    assert "4 runs failed" in second.output
    assert second.output.count("failed: its SLURM job was cancelled") == 2
    assert second.output.count("failed: it was not submitted") == 2
    assert "Submitted" not in second.output


def test_after_a_job_runs_out_of_memory_each_run_is_tried_alone(bench, replayed, monkeypatch):
    sweep = ("method=finetune", "seed=0,1", "max_train=16")
    source = replayed(*sweep)
    monkeypatch.setenv("REPLAY_DIES_AT", "0")
    ask_slurm = slurm_queue.slurm  # only a cluster with cgroups says so itself
    monkeypatch.setattr(
        slurm_queue, "slurm", lambda *command: ask_slurm(*command).replace("|FAILED|", "|OUT_OF_MEMORY|")
    )
    finished = bench.attempt(*SLURM, *sweep, "hardware.runs_per_gpu=2")
    assert sorted(job["seeds"] for job in replay.jobs(source)) == [[0], [0, 1], [1]]
    warning, failure = finished.err.split("1 run failed")
    assert "1 run ran out of memory beside other runs, and finished alone" in warning
    assert "its SLURM job ran out of memory. Raise hardware.memory_gb." in failure
    assert "runs_per_gpu" not in failure


@pytest.mark.parametrize(
    "wish",
    ["hardware.partition=nope", "hardware.gpu_type=h100", "hardware.cpus=64", "hydra.launcher.nodes=77"],
)
def test_what_the_cluster_lacks_is_refused_before_anything_starts(bench, wish):
    refusal = bench.refusal(*SLURM, wish)
    assert wish.partition("=")[2] in refusal
    assert "urgent" in refusal
    assert not queued("%i")


def test_a_job_trains_with_a_notebooks_term(bench, ready, monkeypatch):
    Notebook(monkeypatch).run("""
        import kdbench
        POWER = 2

        class Mine(kdbench.Term):
            def forward(self, student, summary, batch):
                return (student.logits - summary).pow(POWER).mean()
    """)
    term = "+terms.mine._target_=__main__.Mine", "+terms.mine.weight=1"
    (student,) = kdbench.run(*bench.arguments(*ready, *term, *SLURM[1:], "hardware.gpus=0", "log.every=1"))
    assert student.result["hardware"]["slurm_job"]
    assert (student.curve()["terms/mine"] > 0).all()
