import ctypes
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import yaml

from kdbench.launchers import fork_server, slots
from kdbench.launchers.slots import divide_machine
from kdbench.training.settings import Hardware, Slots
from tests.support.crowding import HUNGRY
from tests.support.launching import outcomes, processes_with, until
from tests.support.probes import adding

pytestmark = pytest.mark.slow

LOCAL = ("-m", "hardware=local", "hardware.slots=2")
KILLS = int(os.getenv("KILLS", "2"))  # more are asked for by hand

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and finds processes through /proc")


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


def test_unequal_jobs_keep_each_gpu_busy_with_one_run_at_a_time(bench, machine, cases, gate):
    machine(4, 2, "5,7")  # which the workers find absent, so they compute on the CPU
    sweep = cases(long="seed: 9", short="seed: range(4), +terms.gate.enabled: false")
    with ThreadPoolExecutor() as threads:
        opened = threads.submit(lambda: (until(lambda: len(bench.students()) == 4), gate.open()))
        hardware = ("hardware=local", "hardware.device=auto", "hardware.threads=null")
        out = bench.launch(*hardware, "method=finetune", *adding("Gate"), *sweep).out
        opened.result()
    by_gpu = {}
    for result in (run.result for run in bench.students()):
        end = datetime.fromisoformat(result["finished"]).timestamp()
        by_gpu.setdefault(result["hardware"]["visible_gpus"], []).append((end - result["seconds"], end))
        assert result["hardware"]["threads"] == min(2, os.cpu_count())
    assert {gpu: len(spans) for gpu, spans in by_gpu.items()} == {"5": 1, "7": 4}
    assert all(before[1] <= after[0] for before, after in zip(by_gpu["7"], by_gpu["7"][1:], strict=False))
    assert "2 slots on GPU 5, 7" in out


@pytest.mark.parametrize(("answer", "expected"), [(None, True), (3, True), (0, False), (100, False)])
@on_linux
def test_workers_are_forked_only_while_the_driver_is_not_initialised(monkeypatch, answer, expected):
    def load(*_):
        if answer is None:
            raise OSError("not loaded")
        return SimpleNamespace(cuDeviceGetCount=lambda _: answer)

    monkeypatch.setattr(ctypes, "CDLL", load)
    assert fork_server.can_fork() is expected


@on_linux
def test_a_worker_that_cannot_be_forked_starts_afresh(bench, warm, machine, monkeypatch):
    monkeypatch.setattr(fork_server, "can_fork", lambda: False)
    machine(2, 1, "5")  # a copy of this process would believe in that GPU, and fail
    run = bench.train("hardware=local", "hardware.device=auto", "method=finetune")
    assert (run.result["hardware"]["device"], run.result["hardware"]["visible_gpus"]) == ("cpu", "5")


@on_linux
def test_a_killed_worker_and_a_failing_run_fail_only_themselves(bench, warm):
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


def tries(bench):
    """How often each seed's run began."""
    return {
        yaml.safe_load((folder / "config.yaml").read_text())["seed"]: text.count("Student run")
        for folder in bench.output_dir.glob("runs/*")
        if (text := (folder / "run.log").read_text())
    }


@on_linux
@pytest.mark.parametrize(
    ("memory", "gpus", "key"), [("device", ["0", "0"], "runs_per_gpu"), ("machine", ["0", "1"], "slots")]
)
def test_a_crowded_out_run_gets_one_more_try_alone(bench, warm, cases, monkeypatch, memory, gpus, key):
    monkeypatch.setattr(slots, "divide_machine", lambda *_: [slots.Slot(gpu, 1) for gpu in gpus])
    sweep = cases(
        crowded=f"seed: 1, +terms.hungry.of: {memory}",
        modest="seed: 2",
        too_large=f"seed: 3, +terms.hungry.of: {memory}, +terms.hungry.always: true",
    )
    finished = bench.attempt("hardware=local", "method=finetune", *HUNGRY, *sweep)
    assert (finished.status, sorted(run.result["seed"] for run in bench.students())) == (1, [1, 2])
    assert tries(bench) == {1: 2, 2: 1, 3: 2}
    warning, failure = finished.err.split("1 run failed")
    assert f"1 run ran out of memory beside other runs, and finished alone. Lower hardware.{key}" in warning
    for text in (failure, bench.call("status", bench.output_dir).out):
        assert "Lower batch_size" in text
        assert "beside" not in text
        assert "Lower hardware" not in text


@on_linux
def test_a_run_that_had_its_gpu_to_itself_is_not_tried_again(bench, warm, monkeypatch):
    monkeypatch.setattr(slots, "divide_machine", lambda *_: [slots.Slot("0", 1), slots.Slot("1", 1)])
    hungry = (*HUNGRY, "+terms.hungry.of=device", "+terms.hungry.always=true")
    finished = bench.attempt("-m", "hardware=local", "method=finetune", "seed=1,2", *hungry)
    assert (finished.status, tries(bench)) == (1, {1: 1, 2: 1})
    assert "beside" not in finished.err


@on_linux
def test_killed_whole_at_random_moments_it_ends_as_if_undisturbed(bench, warm, start, monkeypatch, tmp_path):
    marker = f"KILL_TEST={tmp_path}"  # of W&B's service, which leaves the session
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
    monkeypatch.delenv("WANDB_SERVICE", raising=False)
    monkeypatch.setenv(*marker.split("="))

    def is_training(launch, since):
        saves = bench.output_dir.glob("runs/*/checkpoints")
        with suppress(FileNotFoundError):
            return launch.poll() is not None or any(folder.stat().st_mtime > since for folder in saves)

    for _ in range(KILLS):
        launch = start(*sweep)
        until(partial(is_training, launch, since=time.time()))
        time.sleep(draw.uniform(0, 0.5))
        if launch.poll() is None:
            launch.signal_all(signal.SIGKILL)
            kills += 1
        launch.wait()
        until(lambda: not launch.processes() and not processes_with(marker), 30)  # noqa: B023
    assert start(*sweep).wait() == 0
    assert kills == KILLS
    assert outcomes(bench) == outcomes(undisturbed)
    assert not list(bench.output_dir.glob("runs/*/checkpoints"))


@on_linux
@pytest.mark.parametrize("how", ["ctrl-c", "launcher killed"])
def test_stopped_workers_save_and_end(bench, start, gate, request, how):
    if how == "ctrl-c":  # the other has a fork server of its own, which must end with the launcher
        request.getfixturevalue("warm")
    sweep = (*LOCAL, "method=finetune", "epochs=3", *adding("Gate"))
    launch = start(*sweep)
    until(gate.arrivals)
    assert "1 running" in bench.call("status", bench.output_dir).out
    launch.signal_all(signal.SIGINT) if how == "ctrl-c" else launch.kill()
    until(lambda: "Waiting for the runs to save" in launch.output or len(launch.processes()) == 1)
    time.sleep(1)  # for the worker to hear of it
    gate.open()
    assert launch.wait() == (130 if how == "ctrl-c" else -signal.SIGKILL)
    until(lambda: not launch.processes(), 30)
    assert "1 partial" in bench.call("status", bench.output_dir).out
    assert "1 to resume" in bench.launch(*sweep, "dry_run=true").out


@on_linux
def test_overlapping_sweeps_train_a_shared_run_once_and_neither_stands_idle(bench, warm, start, gate):
    first = start("method=finetune", *adding("Gate"))
    until(gate.arrivals)
    second = start(
        "-m",
        "hardware=local",
        "hardware.slots=1",
        "method=finetune",
        *adding("Gate"),
        "+terms.gate.enabled=true,false",
    )
    until(bench.students)  # the run that it does not share
    gate.open()
    assert [first.wait(), second.wait()] == [0, 0]
    assert [(run.folder / "run.log").read_text().count("Student run") for run in bench.students()] == [1, 1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("hardware=local hardware.device=cuda", "sees 0 GPUs"),
        ("hardware=local hardware.device=cuda:1", "CUDA_VISIBLE_DEVICES"),
        ("hardware.partition=gpu", "belongs to hardware=slurm"),
        ("-m hardware=local hardware.slots=1,2", "cannot be swept"),
        ("+hardware.runs_per_gpu=2", "belongs to hardware=local or slurm"),
        ("hardware=slurm hardware.runs_per_gpu=4 hardware.runs_per_job=2", "Raise runs_per_job"),
        ("hardware=slurm", "there is no sbatch"),
    ],
)
def test_what_the_machine_cannot_give_is_refused(bench, machine, monkeypatch, overrides, message):
    machine(2)
    monkeypatch.setenv("PATH", "")
    assert message in bench.refusal(*overrides.split())
