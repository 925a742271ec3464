"""Whichever library multiplies, fp32 stays fp32."""

import os

import pytest
import torch
from torch.testing import assert_close

from kdbench.training.backend import matmul
from kdbench.training.backend.devices import describe_hardware, use_hardware
from kdbench.training.settings import Hardware, Speed
from tests.support.rigs import rig, set_up

CPU = Hardware(device="cpu", threads=2)
ZEN_4 = {"cpu_name": "AMD EPYC 9654", "avx512_bf16": True, "amx_tile": False}


@pytest.fixture
def cpu(monkeypatch):
    """Changes what PyTorch says about the CPU, and not what it does on it."""
    matmul.onednn_pays.cache_clear()
    yield lambda capabilities: monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    matmul.onednn_pays.cache_clear()


def is_chosen(hardware=CPU, **speed):
    device = use_hardware(hardware)
    matmul.use_onednn_if_faster(device, hardware, Speed(**speed), width=768)
    return describe_hardware(device, CPU)["onednn"]


@pytest.mark.parametrize(
    "sizes", [(1, 768, 768), (33, 64, 17), (450, 768, 3072), (768, 450, 768), (32, 50_000, 32)]
)
def test_products_on_this_cpu_have_the_error_of_fp32(sizes):
    is_chosen()
    torch.manual_seed(0)
    rows, inner, columns = sizes
    left, right, bias = torch.randn(rows, inner), torch.randn(columns, inner), torch.randn(columns)
    for product in (
        lambda left, right, bias: torch.nn.functional.linear(left, right, bias),
        lambda left, right, _: left.repeat(2, 1, 1) @ right.T.repeat(2, 1, 1),
        lambda left, right, _: right @ left[0],
    ):
        exact = product(left.double(), right.double(), bias.double())
        assert (product(left, right, bias) - exact).norm() < 1e-5 * exact.norm()  # bf16 would give 2e-3


@pytest.mark.parametrize(
    ("difference", "expected"),
    [
        ({}, True),
        ({"avx512_bf16": False}, False),
        ({"amx_tile": True}, False),
        ({"cpu_name": "Intel Xeon Platinum 8380H"}, False),
    ],
)
def test_onednn_is_for_recent_amd_cpus_only(cpu, monkeypatch, difference, expected):
    cpu(ZEN_4 | difference)
    monkeypatch.setattr(matmul, "_onednn_keeps_every_bit", lambda: True)
    assert is_chosen() is expected
    assert not is_chosen(onednn=False)  # whatever the run before chose
    assert not is_chosen(Hardware(device="cpu", precision="bf16"))


@pytest.mark.parametrize(("precision", "limit"), [("fp32", "32"), ("bf16", None)])
def test_kernels_are_limited_before_any_model_is_known(cpu, monkeypatch, precision, limit):
    cpu(ZEN_4)
    monkeypatch.setattr(os, "environ", {})
    use_hardware(Hardware(device="cpu", precision=precision))
    assert os.environ.get("ONEDNN_PRIMITIVE_CACHE_CAPACITY") == limit
    matmul.drop_inherited_kernel_limit()
    assert not os.environ


def test_a_library_that_rounds_is_not_used(cpu):
    cpu(ZEN_4)
    with torch.autocast("cpu", torch.bfloat16):
        assert not is_chosen()


@pytest.mark.parametrize(
    ("method", "narrowest", "expected"),
    [("kd", 32, True), ("kd", 33, False), ("finetune", 32, False), ("finetune", 16, True)],
)
def test_the_teachers_width_decides_for_the_run_only(bench, toys, monkeypatch, method, narrowest, expected):
    """The teacher has 32 units and the student 16."""
    monkeypatch.setattr(matmul, "onednn_pays", lambda: True)
    monkeypatch.setattr(matmul, "_NARROWEST", narrowest)
    with set_up(bench, toys, f"method={method}", f"student.checkpoint={toys.narrow}"):
        assert matmul.uses_onednn() is expected
    assert not matmul.uses_onednn()


@pytest.mark.usefixtures("onednn_at_any_width")
@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("method", ["kd", "mse", "ckd", "fsd", "fcd", "one_to_one_masked", "knn"])
def test_steps_are_the_same_with_either_library(bench, toys, method, cached):
    losses = {}
    for onednn in (True, False):
        own = (f"speed.onednn={onednn}", f"cache.enabled={cached and onednn}")
        step, sampler = rig(bench, toys, f"method={method}", *own)
        assert matmul.uses_onednn() is onednn
        losses[onednn] = [step(sampler.at(number))["loss"] for number in range(3)]
    assert_close(losses[True], losses[False], rtol=1e-4, atol=0)


@pytest.mark.usefixtures("onednn_at_any_width")
def test_each_library_has_its_own_teacher_cache(bench, toys):
    notes = [
        set_up(bench, toys, "method=mse", "cache.enabled=true", f"speed.onednn={onednn}").cache_note
        for onednn in (False, True, False, True)
    ]
    assert ["now cached" in note for note in notes] == [True, True, False, False]


@pytest.mark.usefixtures("onednn_at_any_width")
def test_a_failed_set_up_leaves_the_default(bench, toys, monkeypatch):
    def fail(*_):
        assert matmul.uses_onednn()
        raise MemoryError

    monkeypatch.setattr("kdbench.training.setup.Objective", fail)
    with pytest.raises(MemoryError):
        set_up(bench, toys, "method=kd")
    assert not matmul.uses_onednn()
