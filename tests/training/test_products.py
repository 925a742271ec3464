"""Whichever library multiplies, fp32 stays fp32."""

import pytest
import torch
from torch.testing import assert_close

from kdbench.training import products
from kdbench.training.devices import describe_hardware, use_hardware
from kdbench.training.settings import Hardware, Speed
from tests.support.rigs import rig

CPU = Hardware(device="cpu", threads=2)
ZEN_4 = {"cpu_name": "AMD EPYC 9654", "avx512_bf16": True, "amx_tile": False}


@pytest.fixture
def cpu(monkeypatch):
    """Changes what PyTorch says about the CPU, and not what it does on it."""
    products.onednn_pays.cache_clear()
    yield lambda capabilities: monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    products.onednn_pays.cache_clear()


def is_chosen(**speed):
    return describe_hardware(use_hardware(CPU, Speed(**speed)), CPU)["onednn"]


@pytest.mark.parametrize(
    "sizes", [(1, 768, 768), (33, 64, 17), (450, 768, 3072), (768, 450, 768), (32, 50_000, 32)]
)
def test_products_on_this_cpu_have_the_error_of_fp32(sizes):
    use_hardware(CPU)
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
    monkeypatch.setattr(products, "_onednn_keeps_every_bit", lambda: True)
    assert is_chosen() is expected
    assert not is_chosen(onednn=False)  # whatever the run before chose


def test_a_library_that_rounds_is_not_used(cpu):
    cpu(ZEN_4)
    with torch.autocast("cpu", torch.bfloat16):
        assert not is_chosen()


@pytest.mark.parametrize("method", ["kd", "mse", "ckd", "fsd", "fcd", "one_to_one_masked", "knn"])
def test_steps_are_the_same_with_either_library(bench, toys, method):
    if not products.onednn_pays():
        pytest.skip("oneDNN is used on AMD's Zen 4 and later only")
    losses = {}
    for onednn in (True, False):
        step, timeline = rig(bench, toys, f"method={method}", f"speed.onednn={onednn}")
        assert products.uses_onednn() is onednn
        losses[onednn] = [step(timeline.at(number))["loss"] for number in range(3)]
    assert_close(losses[True], losses[False], rtol=1e-4, atol=0)
