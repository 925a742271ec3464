"""`kdbench doctor` passes a sound machine, and each of its checks notices its fault."""

import json
import os
import shutil
import time

import pytest
import torch
from transformers import AttentionInterface

from kdbench.doctor import arithmetic, surroundings
from kdbench.doctor.findings import Finding
from kdbench.launchers.slots import Slot
from kdbench.models import attention
from kdbench.models.feature_model import FeatureModel
from kdbench.models.sources import ModelSource
from kdbench.runs.claims import Claim
from kdbench.sweep.planning import inputs
from kdbench.training.settings import Cluster, Hardware

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")


def doctor(bench, *overrides):
    """The command's outcome, and its stored findings by check."""
    finished = bench.call("doctor", *bench.arguments(*overrides))
    report = json.loads((bench.output_dir / "doctor/report.json").read_text())
    return finished, {finding["check"]: finding for finding in report["findings"]}


def failures(findings):
    return {own.check: f"{own.detail} {own.remedy}" for own in findings if own.verdict == "failed"}


@pytest.fixture
def quick(monkeypatch):
    """Without the comparisons, which have tests of their own."""
    monkeypatch.setattr("kdbench.doctor.probe.check_arithmetic", lambda *_: [])


def test_a_sound_machine_passes_and_the_store_gets_no_run(bench, toys):
    finished, found = doctor(bench, "-m", "method=ckd", "lambda_wr=0.1,1", "wandb.mode=offline")
    paths = {f"{own}, {path}" for own in ("fp32", "bf16", "fp16") for path in ("padded", "packed")}
    checks = {"device", "the store's locks", "W&B", "a tiny run", "glue/sst2", str(toys.teacher), *paths}
    assert (finished.status, found.keys() >= checks) == (0, True), finished.err
    assert {finding["verdict"] for finding in found.values()} == {"ok"}
    assert [path.name for path in (bench.output_dir / "doctor").iterdir()] == ["report.json"]
    assert not [path for name in ("runs", "sweeps", "wandb") for path in bench.output_dir.glob(name)]


@pytest.mark.usefixtures("quick")
def test_a_model_that_cannot_be_had_offline_fails_with_the_prefetch_command(bench, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    finished, found = doctor(bench, "teacher.checkpoint=owner/unknown")
    assert (finished.status, found["a tiny run"]["verdict"]) == (1, "ok")
    assert "owner/unknown" in found["download"]["detail"]
    assert f"kdbench prefetch output_dir={bench.output_dir}" in finished.err


@pytest.mark.usefixtures("quick")
def test_missing_weights_and_a_failing_run_are_both_named(bench, toys, tmp_path, monkeypatch):
    folder = shutil.copytree(toys.teacher, tmp_path / "hub", ignore=shutil.ignore_patterns("*.safetensors"))
    source = ModelSource(checkpoint="owner/name", folder=folder, version="0" * 40, on_hub=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    pin = inputs.pin
    monkeypatch.setattr(
        inputs, "pin", lambda name, *rest: source if name == "owner/name" else pin(name, *rest)
    )
    monkeypatch.setattr("kdbench.training.optim.optimizer.Optimizer.step", lambda *_: 1 / 0)
    finished, found = doctor(bench, "teacher.checkpoint=owner/name")
    failed = {check for check, finding in found.items() if finding["verdict"] == "failed"}
    assert (finished.status, failed) == (1, {"the weights of owner/name", "a tiny run"})
    assert "ZeroDivisionError" in finished.err
    assert list(bench.output_dir.glob("doctor/*/runs/*/run.log"))


@pytest.mark.usefixtures("quick", "warm")
def test_every_local_gpu_gets_a_run_and_one_that_is_at_fault_shows(bench, monkeypatch):
    for module in ("doctor.trial", "launchers.slots"):
        monkeypatch.setattr(f"kdbench.{module}.divide_machine", lambda *_: [Slot(gpu, 1) for gpu in "012"])

    def check_device(*_):
        gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        return Finding(check="device", verdict="failed" if gpu == "2" else "ok", detail=f"GPU {gpu}")

    monkeypatch.setattr("kdbench.doctor.probe.check_device", check_device)
    finished, _ = doctor(bench, "hardware=local")
    assert (finished.status, [f"GPU {gpu}" in finished.out for gpu in "012"]) == (1, [True] * 3)
    assert "1 check failed.\n  device: GPU 2" in finished.err


def test_a_launcher_that_cannot_start_is_a_failed_check(bench, monkeypatch):
    monkeypatch.setenv("PATH", "")
    finished, found = doctor(bench, "hardware=slurm")
    assert (finished.status, "there is no sbatch" in found["a tiny run"]["detail"]) == (1, True)


def test_examples_that_see_each_other_fail_the_packed_path_alone(monkeypatch):
    def no_mask(self, packing, family):
        rows, slots = packing.ids.shape
        return {"attention_mask": torch.ones(rows, 1, slots, slots, dtype=torch.bool)}

    monkeypatch.setattr(FeatureModel, "_packed_mask", no_mask)
    failed = failures(arithmetic.check_arithmetic(CPU, Hardware(), compiles=False))
    assert list(failed) == ["fp32, packed", "bf16, packed", "fp16, packed"]
    assert "speed.pack=false" in failed["fp32, packed"]


def test_a_kernel_that_drops_other_elements_backwards_is_noticed(monkeypatch):
    def two_masks(*inputs, **options):
        forwards, backwards = (attention._attend(*inputs, **options)[0] for _ in range(2))
        return backwards + (forwards - backwards).detach(), None

    monkeypatch.setitem(AttentionInterface._global_mapping, attention.NAME, two_masks)
    monkeypatch.setattr(arithmetic, "_TOLERANCES", {"fp32": 1e-3, "bf16": arithmetic._TOLERANCES["bf16"]})
    failed = failures(arithmetic.check_arithmetic(CPU, Hardware(), compiles=False))
    assert len(failed) == 6
    assert all("other elements backwards" in message for message in failed.values())


def test_a_lock_that_the_job_does_not_see_and_a_wrong_clock_fail(tmp_path, monkeypatch):
    claim = Claim(tmp_path / "launcher.claim")
    assert list(failures(surroundings.check_store(tmp_path, claim))) == ["the store's locks"]

    def write_with_another_clock(path, text):
        path.write_text(text)
        os.utime(path, (time.time() - 600,) * 2)

    monkeypatch.setattr(surroundings, "write_text", write_with_another_clock)
    with claim.held():
        assert "600 s off" in failures(surroundings.check_store(tmp_path, claim))["the store's clock"]


def test_what_a_node_lacks_fails_with_its_remedy(bench, toys, tmp_path):
    teacher, data = (shutil.copytree(getattr(toys, name), tmp_path / name) for name in ("teacher", "data"))
    spec = bench.plan(f"teacher.checkpoint={teacher}", f"data_dir={data}").students[0].spec
    shutil.rmtree(teacher), shutil.rmtree(data)
    assert failures(surroundings.check_inputs([spec])).keys() == {str(teacher), "glue/sst2"}

    student = shutil.copytree(toys.student, tmp_path / "student")
    (student / "model.safetensors").write_bytes((student / "model.safetensors").read_bytes()[:-9])
    cut = bench.plan("method=finetune", f"student.checkpoint={student}").students[0].spec
    assert "save the model again" in failures(surroundings.check_inputs([cut]))[str(student)]

    with_gpu = spec.context.model_copy(update={"cluster": Cluster(gpus=1)})
    assert "hardware.gpus=0" in failures([surroundings.check_device(CPU, with_gpu)])["device"]

    def verdict(mode):
        return surroundings.check_wandb(
            spec.context.wandb.model_copy(update={"mode": mode}), tmp_path
        ).verdict

    assert [verdict("auto"), verdict("online")] == ["note", "failed"]  # since the tests set WANDB_MODE
