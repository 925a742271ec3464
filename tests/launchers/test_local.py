import os
import random
import signal
import sys
import time
from datetime import datetime
from functools import partial

import pytest
import torch

from kdbench.launchers.slots import divide_machine
from kdbench.training.settings import Hardware, Slots
from tests.support.launching import outcomes, processes_with, until
from tests.support.probes import adding

LOCAL = ("-m", "hardware=local", "hardware.slots=2")
KILLS = int(
    os.getenv("KILLS", "2")
)  # each costs a start of Python and PyTorch, so more are asked for by hand


@pytest.fixture
def machine(monkeypatch):
    def machine(cores, gpus=0, visible=None):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")

    return machine


@pytest.mark.parametrize(
    ("setup", "hardware", "wish", "expected"),
    [
        ((16, 2, "3,GPU-ab"), {}, {}, [("3", 8), ("GPU-ab", 8)]),
        ((16, 2), {}, {"runs_per_gpu": 2}, [("0", 4), ("1", 4), ("0", 4), ("1", 4)]),
        ((8, 2), {"device": "cpu"}, {"slots": 3}, [(None, 2)] * 3),
        ((8,), {"threads": 4}, {}, [(None, 4)] * 2),
        ((1,), {}, {}, [(None, 1)]),
    ],
)
def test_a_machine_is_divided_into_slots(machine, setup, hardware, wish, expected):
    machine(*setup)
    assert [
        (slot.gpu, slot.threads) for slot in divide_machine(Hardware(**hardware), Slots(**wish))
    ] == expected


def test_unequal_jobs_keep_each_gpu_busy_with_one_run_at_a_time(bench, machine):
    machine(2, 2, "5,7")  # which the workers find absent, so they compute on the CPU
    gate = (*adding("Gate"), "+terms.gate.seconds=8,0.1,0.2,0.3,0.4")
    out = bench.launch("-m", "hardware=local", "hardware.device=auto", "method=finetune", *gate).out
    by_gpu = {}
    for result in (run.result for run in bench.students()):
        end = datetime.fromisoformat(result["finished"]).timestamp()
        by_gpu.setdefault(result["hardware"]["visible_gpus"], []).append((end - result["seconds"], end))
    assert {gpu: len(spans) for gpu, spans in by_gpu.items()} == {"5": 1, "7": 4}
    assert all(before[1] <= after[0] for before, after in zip(by_gpu["7"], by_gpu["7"][1:], strict=False))
    assert "2 slots on GPU 5, 7" in out


def test_a_killed_worker_and_a_failing_run_fail_only_themselves(bench):
    terms = (
        *adding("Fatal"),
        "+terms.fatal.dies=true,false",
        *adding("Reciprocal"),
        "+terms.reciprocal.of=0,1",
    )
    finished = bench.attempt(*LOCAL, "method=finetune", *terms)
    assert (finished.status, len(bench.students())) == (1, 1)
    for text in (finished.err, bench.call("status", bench.output_dir).out):
        assert "for want of memory" in text
        assert "reciprocal is not finite" in text


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
def test_killed_whole_at_random_moments_it_ends_as_if_undisturbed(bench, monkeypatch, tmp_path):
    marker = f"KILL_TEST={tmp_path}"
    sweep = (
        "-m",
        "method=ckd,one_to_one_masked",
        f"seed=range({KILLS})",
        "epochs=6",
        "checkpoint.every_steps=2",
    )
    undisturbed = bench.elsewhere("undisturbed")
    undisturbed.launch(*sweep)
    sweep += ("hardware=local", "hardware.slots=2", "wandb.mode=offline")
    draw, kills = random.Random(0), 0

    def is_training(process, since):
        logs = bench.output_dir.glob("runs/*/run.log")
        return process.poll() is not None or any(log.stat().st_mtime > since for log in logs)

    with monkeypatch.context() as patch:
        patch.setenv(*marker.split("="))
        for _ in range(KILLS):
            process = bench.process(*sweep)
            until(partial(is_training, process, since=time.time()))
            time.sleep(draw.uniform(0, 1.5))
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                kills += 1
            process.communicate()
            until(lambda: not processes_with(marker), 30)
    bench.launch(*sweep)
    assert kills == KILLS
    assert outcomes(bench) == outcomes(undisturbed)
    assert not list(bench.output_dir.glob("runs/*/checkpoints"))


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")
@pytest.mark.parametrize("how", ["ctrl-c", "launcher killed"])
def test_stopped_workers_save_and_end(bench, gate, monkeypatch, tmp_path, how):
    monkeypatch.setenv("STOP_TEST", str(tmp_path))
    sweep = (*LOCAL, "method=finetune", "epochs=3", *adding("Gate"))
    process = bench.process(*sweep)
    until(gate.arrivals)
    assert "1 running" in bench.call("status", bench.output_dir).out
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    time.sleep(2)
    gate.open()
    process.communicate()
    until(lambda: not processes_with(f"STOP_TEST={tmp_path}"), 30)
    assert process.returncode == (130 if how == "ctrl-c" else -signal.SIGKILL)
    assert "1 partial" in bench.call("status", bench.output_dir).out
    assert "1 to resume" in bench.launch(*sweep, "dry_run=true").out


def test_overlapping_sweeps_train_a_shared_run_once_and_neither_stands_idle(bench, gate):
    first = bench.process("method=finetune", *adding("Gate"))
    until(gate.arrivals)
    second = bench.process(
        "-m",
        "hardware=local",
        "hardware.slots=1",
        "method=finetune",
        *adding("Gate"),
        "+terms.gate.enabled=true,false",
    )
    until(bench.students)  # the run that it does not share
    gate.open()
    assert [process.communicate() and process.returncode for process in (first, second)] == [0, 0]
    assert [(run.folder / "run.log").read_text().count("Student run") for run in bench.students()] == [1, 1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("hardware=local hardware.device=cuda", "sees 0 GPUs"),
        ("hardware=local hardware.device=cuda:1", "CUDA_VISIBLE_DEVICES"),
        ("hardware.partition=gpu", "belongs to hardware=slurm"),
        ("-m hardware=local hardware.slots=1,2", "cannot be swept"),
        ("hardware=slurm", "there is no sbatch"),
    ],
)
def test_what_the_machine_cannot_give_is_refused(bench, machine, monkeypatch, overrides, message):
    machine(2)
    monkeypatch.setenv("PATH", "")
    assert message in bench.refusal(*overrides.split())
