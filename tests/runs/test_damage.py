"""Stored files that are damaged, gone or moved, and the commands that bring them back."""

import json
import shlex
import shutil
from contextlib import contextmanager

import pytest
import torch

from kdbench import digests
from kdbench.errors import UserError
from kdbench.models.integrity import find_damage
from kdbench.models.sources import local_source
from kdbench.report.results.records import read_store
from kdbench.runs.keeping import keep_the_best
from kdbench.runs.store import Store
from kdbench.shipping.finished import FinishedRun
from kdbench.training.execute import execute
from tests.support import tiny
from tests.support.launching import outcomes, same_weights


def zeroed(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


def replaced(old, new):
    return lambda content: content.replace(old, new)


@contextmanager
def damaged(path, change):
    whole = path.read_bytes()
    content = change(whole)
    assert content != whole
    path.unlink() if content is None else path.write_bytes(content)
    yield
    path.write_bytes(whole)


def older(result):
    return {key: value for key, value in result.items() if key not in ("file_digests", "working_dir")}


def follow(bench, message):
    """Runs the command that ends a message."""
    program, *words = shlex.split(message[message.rindex("kdbench run") :].splitlines()[0])
    finished = bench.call(*words)
    assert (program, finished.status) == ("kdbench", 0), finished.err


def test_each_file_of_a_model_is_checked_also_for_a_run_without_digests(bench, toys):
    run = bench.train("method=finetune")
    folder, origin = run.folder / "model", local_source(toys.student, "student")
    results = (run.result, older(run.result))
    assert [find_damage(folder, result, origin) for result in results] == [None, None]
    for name, change in [
        *((file.name, zeroed) for file in folder.iterdir()),
        *((file.name, lambda _: None) for file in folder.iterdir()),
        ("tokenizer.json", replaced(b'"good"', b'"gold"')),
        ("config.json", replaced(b'"num_hidden_layers": 2', b'"num_hidden_layers": 1')),
        ("config.json", replaced(b'"gelu"', b'"relu"')),
        ("config.json", replaced(b"positive", b"neutral")),
    ]:
        with damaged(folder / name, change):
            assert all(find_damage(folder, result, origin) for result in results), name
    (folder / "README.md").touch()
    assert find_damage(folder, run.result) is None
    (folder / "added_tokens.json").write_text("{}")
    assert find_damage(folder, run.result) == "model/added_tokens.json has been added"


def test_a_damaged_teacher_is_trained_again_when_a_student_needs_it(bench, monkeypatch):
    first = bench.train()
    (teacher,), result = bench.teachers(), first.result
    whole, path = teacher.result, teacher.folder / "model/model.safetensors"
    path.write_bytes(zeroed(path.read_bytes()))

    hashed, digest = [], digests._digest_file
    with monkeypatch.context() as patch:
        patch.setattr(digests, "_digest_file", lambda *own: hashed.append(own[0]) or digest(*own))
        assert not bench.launch().err
    assert hashed
    assert not [file for file in hashed if file.is_relative_to(bench.output_dir / "runs")]
    with pytest.raises(UserError, match=r"is damaged .* teacher\.force=true"):
        bench.plan("teacher=ready", f"teacher.checkpoint={path.parent}")

    warning = bench.launch("student=from_teacher", "student.checkpoint=null").err
    assert "model/model.safetensors has changed), and is trained again" in warning
    assert teacher.result["finished"] != whole["finished"]
    assert bench.students()[1].result["teacher"]["weights_digest"] == whole["weights_digest"]
    assert first.result == result

    # A job that was planned while the teacher was whole.
    (queued,) = bench.plan("seed=2").pending
    with damaged(teacher.folder / "model/tokenizer.json", replaced(b'"good"', b'"gold"')):
        assert "is damaged (model/tokenizer.json has changed)" in execute(queued.spec)


def test_a_damaged_student_is_refused_with_the_command_that_restores_it_alone(bench, ready, tmp_path):
    bench.launch("-m", *ready, "seed=0,1", "keep=best")
    bench.output_dir = bench.output_dir.rename(tmp_path / "moved, (2)")
    before, file = outcomes(bench), tiny.write_csv(tmp_path / "new.csv", tiny.reviews(4))
    other, run = sorted(bench.students(), key=lambda own: (own.folder / "model").exists())
    untouched = other.result

    with damaged(run.folder / "predictions/dev.parquet", replaced(b"parquet-cpp", b"parquet-cpq")):
        for command in (["analyze"], ["export", "--onnx"]):
            assert "predictions/dev.parquet is not as" in bench.call(*command, run.folder).err
        assert run.folder.name in read_store(Store(bench.output_dir)).problems[0]

    path = run.folder / "model/model.safetensors"
    path.write_bytes(zeroed(path.read_bytes()))
    for command, *more in (["predict", file], ["export"], ["analyze"], ["submit"]):
        finished = bench.call(command, run.folder, *more)
        assert (finished.status, "is damaged (model/model.safetensors" in finished.err) == (2, True)
    follow(bench, finished.err)
    assert (outcomes(bench), other.result) == (before, untouched)
    assert bench.call("predict", run.folder, file).status == 0


def test_a_sweep_keeps_its_best_runs_weights_or_says_how_to_get_them(bench):
    sweep = ("-m", "method=finetune", "keep=best")
    assert "keep=best" not in bench.launch(*sweep, "seed=0,1").err
    loser, winner = sorted(bench.students(), key=lambda own: (own.folder / "model").exists())
    expected = loser.result["weights_digest"]
    follow(bench, bench.launch(*sweep, f"seed={loser.result['seed']}").err)
    assert (loser.result["weights_digest"], (loser.folder / "model").exists()) == (expected, True)

    # The best of a second sweep then loses in the one that trained it.
    assert "keep=best" not in bench.launch(*sweep, f"seed={winner.result['seed']}").err
    better = loser.result | {"keep_group": winner.result["keep_group"], "metrics": {"dev": {"accuracy": 2}}}
    keep_the_best(Store(bench.output_dir), better)
    assert (winner.folder / "model").exists()


def test_damaged_logits_and_prepared_tensors_are_rebuilt(bench, ready):
    overrides = (*ready, "method=fsd", "gamma_m=0.01", "memory_size=5")
    expected = bench.train(*overrides)
    files = {
        file: file.read_bytes()
        for name in ("logits", "prepared")
        for file in bench.output_dir.glob(f"cache/{name}/*")
    }
    assert len(files) == 2
    for file, whole in files.items():
        file.write_bytes(whole[:-64] + bytes(16) + whole[-48:])
    again = bench.elsewhere("again")
    shutil.copytree(bench.output_dir / "cache", again.output_dir / "cache")
    run = again.train(*overrides)
    assert same_weights(run, expected)
    assert run.predictions() == expected.predictions()
    for file, whole in files.items():
        assert (again.output_dir / file.relative_to(bench.output_dir)).read_bytes() == whole


def test_dev_rows_are_found_after_the_table_has_moved(bench, tmp_path, monkeypatch):
    monkeypatch.setattr("kdbench.cli.analyze._write", lambda *_: "no page")
    file = tiny.write_csv(tmp_path / "reviews.csv", tiny.reviews(60))
    run = bench.train("task=table", f"task.train={file}", "method=finetune")
    store = Store(bench.output_dir)

    def rows(**flags):
        dev = FinishedRun(*store.find(run.folder.name), torch.device("cpu"), **flags).dev()
        return dev.rows.tolist(), list(dev.values("texts"))

    expected = rows()
    (tmp_path / "new").mkdir()
    moved = file.rename(tmp_path / "new" / file.name)
    assert rows() == expected
    shutil.rmtree(store.cache)
    analyze = ("analyze", run.folder, "--teacher", run.folder)
    for command in (analyze, ("export", run.folder, "--onnx")):
        finished = bench.call(*command)
        assert (finished.status, "with --table FILE" in finished.err) == (2, True)
    other = tiny.write_csv(tmp_path / "other.csv", tiny.reviews(60, seed=1))
    assert "have changed" in bench.call("export", run.folder, "--onnx", "--table", other).err
    assert rows(data_dir=moved.parent) == expected
    assert bench.call(*analyze, "--table", moved.rename(tmp_path / "renamed.csv")).status == 0
    assert json.loads((run.folder / "analysis.json").read_text())["insides"]
