"""A store that is nearly full, full or read-only, and output that cannot be written."""

import errno
import os
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from kdbench.runs.space import save_with_room
from kdbench.runs.store import Store
from kdbench.training import run as training
from kdbench.training.loop.trainer import Trainer
from tests.support import tiny
from tests.support.disks import small_disk
from tests.support.launching import ROOT, same_weights
from tests.support.probes import adding

needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")


@pytest.fixture
def disk(bench, tmp_path):
    with small_disk(tmp_path / "disk") as made:
        bench.output_dir = made.path / "outputs"
        yield made


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_checkpoints_never_starve_the_final_save(bench, disk, monkeypatch):
    run = ("method=finetune", "checkpoint.every_steps=1", "log.every=1")
    first = bench.train(*run)
    expected, size = (first.result["weights_digest"], first.curve), size_of(first.folder)

    def again(free):
        shutil.rmtree(first.folder)
        disk.leave(free)
        return bench.attempt(*run)

    # Room for a checkpoint, which is three models, or for the model, but not for both.
    assert again(int(3.2 * size)).err.count("would leave no room for the final model") == 1
    assert (first.result["weights_digest"], first.curve) == expected

    # Something else fills the disk after the first step, so the log and the curve have no room either.
    training_step = Trainer.training_step
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "training_step", lambda *own: (own[1].step and disk.leave(0), training_step(*own))[1]
        )
        assert "is removed to make room for the result" in again(10 * size).err
    assert (first.result["weights_digest"], first.curve) == expected

    finished = again(size // 2)
    assert (finished.status, "is full" in finished.err) == (1, True)
    assert (first.folder / "failure.json").exists()
    assert not (first.folder / "model").exists()


def test_room_is_made_from_the_checkpoints_that_are_least_missed(tmp_path):
    store, left = Store(tmp_path), []
    for run in ("own", "running", "stopped"):
        store.run(run).checkpoints.mkdir(parents=True)
        for step in (1, 2):
            (store.run(run).checkpoints / f"step-{step}.pt").touch()

    def save():
        left.append({f"{path.parts[-3]} {path.stem[-1]}" for path in tmp_path.rglob("*.pt")})
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    with store.claim("running").held(), pytest.raises(OSError, match="quota"):
        save_with_room(store, store.run("own"), save)
    removed = [(before - after).pop() for before, after in pairwise(left)]
    assert removed == ["own 1", "running 1", "stopped 1", "own 2", "running 2"]


def test_a_teacher_that_ran_live_for_want_of_space_is_on_record(bench, ready, disk, monkeypatch):
    run = (*ready, "method=mse", *adding("Signal"))
    bench.output_dir.mkdir()
    disk.leave(900_000)
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "1")
        patch.setenv("STOP_WITH", "SIGTERM")
        assert "Warning: the teacher runs live" in bench.attempt(*run).err
    (disk.path / "filler").unlink()
    finished = bench.launch(*run)
    (result,) = (own.result for own in bench.students())
    assert "resuming after step 1" in finished.out
    assert "now cached" in finished.out
    assert f"({result['id']}) could not write the teacher's cache" in finished.err
    assert not result["teacher_cached"]
    assert result["warnings"][0].startswith("the teacher runs live")


def test_every_command_explains_a_full_or_read_only_store(bench, disk, tmp_path, monkeypatch):
    monkeypatch.setattr("kdbench.analysis.examine._insides", lambda *_: None)
    run = bench.train("method=finetune")
    file, store = tiny.write_csv(tmp_path / "new.csv", tiny.reviews(4)), ("--output-dir", bench.output_dir)
    (tmp_path / "glue/SST-2").mkdir(parents=True)
    (tmp_path / "glue/SST-2/test.tsv").write_text("index\tsentence\n0\tgood film\n")
    shutil.rmtree(bench.output_dir / "cache/tokens")
    for spoil, cause in ((lambda: disk.leave(0), "No space left"), (disk.make_read_only, "Read-only")):
        spoil()
        for command in (
            ["run", *bench.arguments("method=finetune", "seed=1")],
            ["prefetch", *bench.arguments("method=finetune")],
            ["report", bench.output_dir],
            ["export", run.folder],
            ["analyze", run.folder, "--teacher", run.folder],
            ["submit", *store, "--data-dir", tmp_path],
        ):
            finished = bench.call(*command)
            assert (finished.status, cause in finished.err) == (2, True), (command, finished.err)
        for command in (
            ["status", bench.output_dir],
            ["predict", run.folder, file],
            ["export", run.folder, "--out", tmp_path / "export"],
        ):
            assert bench.call(*command).status == 0


@needs_dev_full
def test_training_goes_on_when_no_output_can_be_written(bench, tmp_path, monkeypatch):
    expected = bench.elsewhere("heard").train("method=finetune")
    folder = bench.output_dir / "runs" / expected.folder.name
    folder.mkdir(parents=True)
    for name in ("run.log", "metrics.jsonl"):
        (folder / name).symlink_to("/dev/full")
    introduce = training.introduce
    monkeypatch.setattr(training, "introduce", lambda *own: introduce(*own) or print("a term", flush=True))
    file = tiny.write_csv(tmp_path / "new.csv", tiny.reviews(4))
    with monkeypatch.context() as patch, Path("/dev/full").open("w") as full:
        patch.setattr(sys, "stdout", full)
        refused = bench.call("predict", expected.folder, file)
        patch.setattr(sys, "stderr", full)
        run = bench.train("method=finetune")
    assert same_weights(run, expected)
    assert run.curve == expected.curve
    assert (refused.status, "cannot write all rows" in refused.err) == (2, True)


@needs_dev_full
@pytest.mark.parametrize("redirection", [">/dev/full 2>&1", ">&- 2>&-"])
def test_lost_output_changes_neither_the_exit_status_nor_a_file(tmp_path, redirection):
    code = """
import os, sys
from kdbench.console import log, progress_bar, show_messages
show_messages()
with open(sys.argv[1], "w") as file:
    log.info("news")
    log.warning("a warning")
    with progress_bar("work", 2) as bar:
        bar.refresh()
    print("left in the buffer")
    assert file.fileno() > 2
    file.write("data")
"""
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-c", code, tmp_path / "file"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
    assert (tmp_path / "file").read_text() == "data"
