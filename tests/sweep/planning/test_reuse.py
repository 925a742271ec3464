import shutil
import sys

import pytest

from tests.support.launching import same_weights

TERM = """
from kdbench import Needs, Term

class Size(Term):
    needs = Needs(teacher=False)

    def forward(self, student, summary, batch):
        return student.logits.{}().mean()
"""


def finishing_times(runs):
    return {run.folder.name: run.result["finished"] for run in runs}


def test_force_redoes_students_and_teacher_force_teachers(bench):
    bench.launch()
    teachers, students = finishing_times(bench.teachers()), finishing_times(bench.students())

    bench.launch("force=true")
    assert finishing_times(bench.teachers()) == teachers
    assert finishing_times(bench.students()).keys() == students.keys()
    assert finishing_times(bench.students()) != students

    students = finishing_times(bench.students())
    assert "force=true" in bench.launch("teacher.force=true").err
    assert finishing_times(bench.teachers()) != teachers
    assert finishing_times(bench.students()) == students


@pytest.fixture
def own_method(tmp_path, monkeypatch):
    """Writes a method with a term of its own, as a new process would find it."""
    folder = tmp_path / "mine"
    (folder / "method").mkdir(parents=True)
    (folder / "method/small.yaml").write_text(
        "# @package _global_\nterms:\n  task: {weight: 1}\n  size: {_target_: size_term.Size, weight: 1}\n"
    )
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(function):
        (folder / "size_term.py").write_text(TERM.format(function))
        sys.modules.pop("size_term", None)
        return "--config-dir", folder

    return write


def test_a_changed_term_warns_and_force_stale_redoes_only_its_runs(bench, own_method):
    sweep = ("-m", "method=finetune,small")
    bench.defaults = [key for key in bench.defaults if not key.startswith("teacher.")]  # it has no teacher
    assert not bench.launch(*sweep, *own_method("abs")).err
    plain, small = (run.result for run in bench.students())

    warning = bench.launch(*sweep, *own_method("square")).err
    assert "size has changed" in warning
    assert "force=stale" in warning
    assert [run.result for run in bench.students()] == [plain, small]

    bench.launch(*sweep, "force=stale", *own_method("square"))
    kept, redone = (run.result for run in bench.students())
    assert kept == plain
    assert redone["id"] == small["id"]
    assert redone["weights_digest"] != small["weights_digest"]
    assert not bench.launch(*sweep, *own_method("square")).err


def test_a_forced_run_that_fails_does_not_lose_the_earlier_one(bench, own_method):
    result = bench.train("method=small", *own_method("abs")).result
    finished = bench.attempt("method=small", "force=true", *own_method("missing"))
    kept = bench.output_dir / "replaced" / result["id"]
    assert finished.status == 1
    assert str(kept) in finished.err
    assert (kept / "model/model.safetensors").is_file()


def test_a_teacher_whose_weights_are_gone_is_trained_again_only_when_needed(bench):
    bench.launch()
    shutil.rmtree(bench.teachers()[0].folder / "model")
    assert not bench.plan().pending
    assert "1 teacher run: 1 to redo" in bench.launch("seed=1").out


def test_a_result_does_not_depend_on_what_ran_before_it(bench):
    bench.launch("-m", "method=ckd", "seed=0,1")
    alone = bench.elsewhere("alone").train("method=ckd", "seed=1")
    assert [same_weights(run, alone) for run in bench.students()] == [False, True]
