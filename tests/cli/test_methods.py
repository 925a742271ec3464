"""Every method through a real launch."""

import re

import pytest
import torch

from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.knobs import FRAMEWORK_KEYS
from kdbench.terms.catalog import BUILT_IN
from tests.support import tiny
from tests.support.launching import ROOT
from tests.support.rigs import rig

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("every method")]

METHODS = ConfigComposer.open().options("method")
EVERY = ("-m", "method=glob(*)", "relation_heads=8", "intermediate_epochs=1", "memory_size=5")
SHORT = ("max_train=10", "max_eval=4", "batch_size=4", "max_length=12")


@pytest.mark.parametrize("task", ["mrpc", "stsb"])
def test_all_27_train_to_different_plain_models_despite_a_last_batch_of_one(bench, task):
    bench.launch(*EVERY, f"task=glue/{task}", "max_train=17", "max_eval=8")
    students, (teacher,) = bench.students(), bench.teachers()
    assert len(students) == len({run.result["weights_digest"] for run in students}) == 27
    assert len({frozenset(run.weights) for run in students}) == 1
    assert all(
        run.result["teacher_metrics"] == teacher.result["metrics"]
        for run in students
        if "teacher" in run.result
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_all_train_in_mixed_precision_with_pads_counted_and_accumulation(bench, device, precision):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    hardware = (f"hardware.device={device}", f"hardware.precision={precision}")
    bench.launch(*EVERY, *hardware, "padding=include", *SHORT, "train.accumulation=2")
    assert len(bench.students()) == 27


def test_batches_of_one_class_train(bench, toys, tmp_path):
    folder = tmp_path / "glue/SST-2"
    folder.mkdir(parents=True)
    for name in ("train.tsv", "dev.tsv"):
        (folder / name).write_text((toys.data / "glue/SST-2" / name).read_text().replace("\t0", "\t1"))
    assert min(bench.train("method=knn", f"data_dir={tmp_path}").values("terms/intra_class_knn")) > 0


@pytest.mark.parametrize("method", ["kd", "ckd", "fsd", "knn", "tinybert", "metadistil"])
def test_in_regression_the_teachers_outputs_change_the_loss(bench, toys, tmp_path, method):
    scorer = tiny.save_fine_tuned(tmp_path / "scorer", ["score"])
    step, sampler = rig(bench, toys, f"method={method}", "task=glue/stsb", f"teacher.checkpoint={scorer}")
    losses = []
    for shift in (0, 3):
        step.context.teacher.live.runner.network.model.classifier.bias.data += shift
        losses.append(
            step.objective(step.student, step.context.teacher.live, sampler.at(0).batches[0])[0].item()
        )
    assert losses[1] > losses[0] + 1


def test_terms_mix_and_a_narrower_student_is_projected(bench, toys):
    added = ("+terms.one_to_one.weight=0.1", "+terms.deep._target_=mse", "+terms.deep.weight=2")
    out = bench.launch(
        "method=fcd", *added, "+terms.deep.layers=[[1,3]]", f"student.checkpoint={toys.narrow}"
    ).out
    assert "0.4*sample_correlation + 0.1*one_to_one + 2*deep(layers=[[1, 3]])" in out
    assert "of deep: 1<-3" in out
    assert "projection of the student, 16 to 32 units, feeds deep, one_to_one" in out


@pytest.mark.parametrize(("task", "size"), [("rte", 100), ("mnli", 300), ("qqp", 300)])
def test_fsds_memory_is_larger_for_the_large_tasks(bench, task, size):
    assert (
        f"memory_size: {size}"
        in bench.launch("method=fsd", f"task=glue/{task}", "--cfg", "job", "--resolve").out
    )


def test_the_manuals_own_term_trains(bench, tmp_path, monkeypatch):
    manual = (ROOT / "docs/extending.md").read_text()
    for name, content in re.findall(r"`(mine/[\w/.]+)`:\n\n```\w+\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    bench.launch(*re.search(r"kdbench run (.*--config-dir mine)", manual)[1].split())
    assert [min(run.values("terms/norms")) > 0 for run in bench.students()] == [True, True]


def test_the_manual_covers_every_method_knob_and_term():
    manual = (ROOT / "docs/methods.md").read_text()
    knobs = set().union(*ConfigComposer.open().knobs.values()) - FRAMEWORK_KEYS
    assert not [name for name in (*METHODS, *knobs, *BUILT_IN) if f"`{name}`" not in manual]


def test_a_term_that_the_batch_size_silences_gets_a_warning(bench):
    assert (
        "local_cka relates at least 3 examples"
        in bench.launch("method=fsd_il", "batch_size=2", "max_train=4").err
    )
    assert not bench.launch("method=fsd_il", "batch_size=3", "max_train=4").err
