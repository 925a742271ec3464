"""What kdbench asks of CUDA, with PyTorch's description of the GPUs replaced."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from kdbench.console import show_messages
from kdbench.models import attention
from kdbench.training.backend import devices
from kdbench.training.settings import Hardware

T4, H100 = 7, 9  # the major numbers of their compute capabilities


@pytest.fixture
def gpus(monkeypatch):
    """Two of them."""
    gpus = SimpleNamespace(majors=[H100, H100], current=0)

    def properties(device=None):
        index = getattr(device, "index", device)
        return SimpleNamespace(name="GPU", major=gpus.majors[gpus.current if index is None else index])

    for name, replacement in {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: gpus.current,
        "set_device": lambda index: setattr(gpus, "current", index),
        "get_device_properties": properties,
    }.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    show_messages()
    devices._advise_on_precision.cache_clear()
    torch.backends.cuda.enable_cudnn_sdp(True)
    yield gpus
    devices._advise_on_precision.cache_clear()
    torch.backends.cuda.enable_cudnn_sdp(True)


def use(device, precision="fp32"):
    return devices.use_hardware(Hardware(device=device, precision=precision, threads=1))


def test_a_run_makes_its_gpu_the_current_one_and_a_launcher_does_not(gpus):
    devices.choose_device(Hardware(device="cuda:1"))
    assert gpus.current == 0
    use("cuda:1")
    assert gpus.current == 1
    use("auto")
    assert gpus.current == 0


def test_cudnns_attention_is_off_for_every_command(gpus):
    devices.choose_device(Hardware())
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(
    ("major", "precision", "advice"),
    [
        (T4, "bf16", "only emulates bf16, which is slow. Use hardware.precision=fp16"),
        (T4, "tf32", "has no TF32"),
        (T4, "fp32", None),
        (T4, "fp16", None),
        (H100, "fp32", "as fast with hardware.precision=tf32"),
        (H100, "tf32", None),
        (H100, "bf16", None),
    ],
)
def test_a_precision_that_is_slow_on_the_chosen_gpu_gets_advice_once(gpus, capsys, major, precision, advice):
    gpus.majors = [T4 + H100 - major, major]
    use("cuda:1", precision), use("cuda:1", precision)
    said = "".join(capsys.readouterr())
    assert said.count(advice) == 1 if advice else not said


@pytest.mark.parametrize(
    ("autocast", "has_flash", "head_width", "trains", "evaluates"),
    [
        (torch.bfloat16, True, 64, True, True),
        (torch.float16, False, 64, False, True),
        (None, True, 64, False, True),
        (torch.bfloat16, True, 26, False, False),
    ],
)
def test_only_flash_attention_trains_on_variable_lengths(
    monkeypatch, autocast, has_flash, head_width, trains, evaluates
):
    monkeypatch.setattr(attention, "_fits_flash", lambda *_: has_flash)
    question = (torch.device("cuda"), autocast, head_width)
    assert attention.has_variable_length_kernel(*question, training=True) is trains
    assert attention.has_variable_length_kernel(*question, training=False) is evaluates
    with sdpa_kernel(SDPBackend.MATH):  # as under MetaDistil
        assert not any(attention.has_variable_length_kernel(*question, mode) for mode in (True, False))


def test_pytorch_answers_whether_flash_attention_fits():
    assert attention._fits_flash(torch.device("cpu"), torch.bfloat16, 64) is False
