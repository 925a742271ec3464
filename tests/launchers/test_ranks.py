"""The processes of a run on several devices: starting, dying, stopping, and torchrun."""

import os
import signal
import socket
import sys

import pytest
import torch

from kdbench.launchers.ranks import meeting
from kdbench.launchers.slots import divide_machine
from kdbench.training.settings import Hardware, Slots
from kdbench.training.teachers.live import LiveTeacher
from tests.support import probes
from tests.support.launching import outcomes, until
from tests.support.ranks import NO_DROPOUT, TWO, adding, assert_alike, assert_run_alike, rank

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("warm"),
    pytest.mark.skipif(sys.platform != "linux", reason="forks, and finds processes through /proc"),
]

SMALL = ("max_train=17", "max_eval=8", "batch_size=8", "lr=1e-3")


@pytest.fixture
def machine(monkeypatch):
    def machine(cores, gpus=0):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    return machine


@pytest.fixture
def torchrun(monkeypatch):
    """Sets the variables that torchrun gives one of two processes, whose store is on loopback."""
    with socket.create_server((meeting.LOOPBACK, 0)) as free:
        port = free.getsockname()[1]

    def torchrun(rank):
        values = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "RANK": rank, "LOCAL_RANK": rank}
        for name, value in (values | {"MASTER_ADDR": meeting.LOOPBACK, "MASTER_PORT": port}).items():
            monkeypatch.setenv(name, str(value))

    return torchrun


@pytest.mark.parametrize(
    ("setup", "hardware", "expected"),
    [
        ((16, 5), {}, [("0,1", 4), ("2,3", 4)]),
        ((8, 0), {"threads": 2}, [(None, 2)] * 2),
        ((1, 0), {"threads": 1}, [(None, 1)]),
    ],
)
def test_a_slot_has_a_device_for_each_rank(machine, setup, hardware, expected):
    machine(*setup)
    slots = divide_machine(Hardware(devices_per_run=2, **hardware), Slots())
    assert [(slot.gpu, slot.threads) for slot in slots] == expected
    assert slots[0].environment["OMP_NUM_THREADS"] == str(2 * expected[0][1])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("method=metadistil", "metadistil cannot be split"),
        ("batch_size=1", "batch_size=1 is the whole batch"),
        ("teacher.batch_size=1", "teacher.batch_size=1 is"),
        ("hardware.device=auto", "needs 2 GPUs on this machine, but PyTorch sees 1"),
        ("hardware.threads=null", "needs 2 cores"),
        ("hardware.device=cuda:0", "is one GPU"),
        ("hardware=local hardware.runs_per_gpu=2", "Set one of the two to 1"),
        ("hardware=slurm hardware.nodes=3", "a multiple"),
        ("hardware=slurm hydra.launcher.tasks_per_node=2", "starts the tasks itself"),
        ("+hardware.nodes=2", "belongs to hardware=slurm"),
        ("-m hardware.devices_per_run=1,2", "cannot be swept"),
    ],
)
def test_what_cannot_be_had_is_refused_before_launch(bench, machine, overrides, words):
    machine(cores=1, gpus=1)
    assert words in bench.refusal(TWO, *overrides.split())


def test_a_dry_run_says_that_its_time_is_that_of_one_device(bench):
    assert "does not allow for hardware.devices_per_run=2" in bench.launch(TWO, "dry_run=true").out


def test_each_rank_has_its_own_dropout_and_the_terms_draws_of_the_others_on_loopback(bench, tmp_path):
    (folder := tmp_path / "glue/SST-2").mkdir(parents=True)
    for name in ("train.tsv", "dev.tsv"):
        (folder / name).write_text("sentence\tlabel\n" + "a good film\t0\na good film\t1\n")
    run = ("method=finetune", f"data_dir={tmp_path}", TWO, "wandb.mode=offline")
    student = bench.train(*run, *adding("Witness", folder=tmp_path))
    first, second = (torch.load(tmp_path / f"rank-{number}.pt") for number in range(2))
    assert torch.equal(first["logits"], second["logits"])
    assert not torch.allclose(*first["logits"])  # one text on two ranks
    assert torch.equal(first["draw"], second["draw"])
    assert set(second["at"]) == {"0100007F"}
    assert len(list(bench.output_dir.glob("wandb/offline-run-*"))) == 1
    assert (student.folder / "run.log").read_text().count("objective:") == 1


def test_the_ranks_share_the_teachers_passes_and_store_what_one_would(bench, ready, tmp_path, monkeypatch):
    features = LiveTeacher.features

    def noting(teacher, terms, rows):
        with (tmp_path / "rows").open("a") as file:
            file.writelines(f"{rank()} {row}\n" for row in rows.tolist() if len(rows) > 2)
        return features(teacher, terms, rows)

    monkeypatch.setattr("kdbench.training.teachers.cache.filling._MOST_ROWS_PER_BATCH", 9)
    monkeypatch.setattr("kdbench.training.evaluation._BATCH_SIZE", 5)
    sweep = ("-m", *ready, "method=ckd", "seed=1,2", "batch_size=24", *NO_DROPOUT)
    (alone := bench.elsewhere("alone")).launch(*sweep)
    monkeypatch.setattr(LiveTeacher, "features", noting)
    assert "Preparing what the students share" in bench.launch(*sweep, TWO).out
    ranks, rows = zip(*map(str.split, (tmp_path / "rows").read_text().splitlines()), strict=True)
    assert (ranks.count("0"), ranks.count("1"), len(set(rows))) == (27, 21, 48)
    for pattern in ("teacher/*.bin", "logits/*"):
        ours, theirs = (
            {p.name: p.read_bytes() for p in b.output_dir.glob(f"cache/{pattern}")} for b in (bench, alone)
        )
        assert ours == theirs != {}
    assert_alike(bench, alone)
    assert len(bench.students()[0].predictions()["row"]) == 24


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        ("1 3 SIGKILL", "was killed, most likely for want of memory"),
        ("2 3 memory", "it ran out of memory"),
        ("1 3 bug", "KeyError: 'bug'"),
        ("0 3 bug", "KeyError: 'bug'"),
    ],
)
def test_a_ranks_failure_ends_its_run_alone_and_fewer_devices_resume_it(
    bench, start, monkeypatch, mishap, cause
):
    run = ("method=finetune", *SMALL, *NO_DROPOUT, "checkpoint.every_steps=1", *adding("Mishap"))
    sweep = ("-m", *run, "+terms.mishap.happens=true,false")
    monkeypatch.setenv("MISHAP", mishap)
    launch = start(*sweep, "hardware.devices_per_run=3")
    assert launch.wait() == 1
    assert cause in launch.output
    assert "Traceback" not in launch.output
    until(lambda: not launch.processes(), 10)
    (spared,) = bench.students()
    monkeypatch.delenv("MISHAP")
    assert "resuming after step 2 of 3" in bench.launch(*sweep).out
    assert_run_alike(bench.students()[1], spared)
    assert ("On rank 1" in (bench.students()[1].folder / "run.log").read_text()) == (mishap == "1 3 bug")


def test_no_rank_outlives_the_first(start, gate):
    launch = start("method=finetune", TWO, *probes.adding("Gate"))
    until(lambda: gate.arrivals() == 2)
    launch.kill()
    until(lambda: not launch.processes(), 10)


@pytest.mark.parametrize(("mishap", "status"), [("0 2 SIGINT", 130), ("1 2 SIGTERM", 143)])
def test_a_signal_to_any_rank_saves_and_the_run_resumes_exactly(bench, ready, monkeypatch, mishap, status):
    run = (*ready, "method=one_to_one_masked", *SMALL, "epochs=2", "select=best", TWO, *adding("Mishap"))
    (unbroken := bench.elsewhere("unbroken")).launch(*run)
    monkeypatch.setenv("MISHAP", mishap)
    assert bench.attempt(*run).status == status
    monkeypatch.delenv("MISHAP")
    assert "resuming after step 2 of 6" in bench.launch(*run).out
    assert outcomes(bench) == outcomes(unbroken)


def test_a_search_with_pauses_and_patience_runs_on_local_slots(bench):
    search = ("sweep.search=halving", "sweep.rungs=[0.3]", "sweep.finalists=1", "lr=1e-5,1e-4,3e-3")
    sweep = ("-m", "method=finetune", *SMALL[:3], *search, "epochs=4", "select=best", "train.patience=2")
    (alone := bench.elsewhere("alone")).launch(*sweep, *NO_DROPOUT)
    out = bench.launch(*sweep, *NO_DROPOUT, TWO, "hardware=local", "hardware.slots=2").out
    assert "2 slots on the CPU, with 2 ranks of 1 thread each" in out
    assert "left 2 runs paused" in out
    assert_alike(bench, alone)
    assert bench.students()[0].result["planned_steps"] > bench.students()[0].result["steps"]


def test_under_torchrun_the_first_process_launches_and_the_other_trains_with_it(
    bench, start, torchrun, monkeypatch
):
    sweep = ("-m", "method=rkd", *SMALL, *NO_DROPOUT, *adding("Mishap"), "+terms.mishap.happens=true,false")
    (alone := bench.elsewhere("alone")).launch(*sweep[:-1], "+terms.mishap.happens=false")
    monkeypatch.setenv("MISHAP", "1 2 SIGKILL")
    first, second = [(torchrun(number), start(*sweep))[1] for number in range(2)]
    assert (first.wait(), second.wait()) == (1, 0)
    assert "That was rank 1" in first.output
    assert second.output == ""
    assert_alike(bench, alone)


def test_torchruns_signal_saves_a_run_whose_term_only_the_first_process_has_imported(
    bench, start, torchrun, gate, tmp_path
):
    (folder := tmp_path / "mine").mkdir()
    (folder / "own_gate.py").write_text(
        f"import {probes.__name__} as probes\nclass Gate(probes.Gate): pass\n"
    )
    run = (
        "method=finetune",
        "+terms.gate._target_=own_gate.Gate",
        "+terms.gate.weight=1",
        "--config-dir",
        folder,
    )
    launches = [(torchrun(number), start(*run))[1] for number in range(2)]
    until(lambda: gate.arrivals() == 2)
    for launch in launches:
        launch.signal_all(signal.SIGTERM)
    gate.open()
    assert [launch.wait() for launch in launches] == [143, 0]
    assert [path.name for path in bench.output_dir.glob("runs/*/checkpoints/*")] == ["step-000000002.pt"]


@pytest.mark.parametrize(
    ("override", "words"),
    [("hardware.devices_per_run=1", "torchrun has started 2 processes"), ("hardware=local", "its own")],
)
def test_what_contradicts_torchrun_is_refused_once(start, torchrun, override, words):
    first, second = [(torchrun(number), start(override))[1] for number in range(2)]
    assert (first.wait(), second.wait()) == (2, 0)
    assert words in first.output


def test_world_size_is_never_ignored(bench, torchrun, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "")
    bench.launch("dry_run=true")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "RANK, LOCAL_RANK" in bench.refusal()
    torchrun(0)
    assert "but not `kdbench doctor`" in bench.call("doctor").err
