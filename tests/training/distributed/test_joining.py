"""What a rank does before it trains, so that no failure leaves the others in a wait that cannot be ended."""

import os
from types import SimpleNamespace

import pytest
import torch
from torch import distributed as dist

from kdbench.launchers.ranks.meeting import Meeting
from kdbench.launchers.ranks.supervision import arrive
from kdbench.training.distributed.group import Ranks
from kdbench.training.distributed.joining import abort, joined, leave
from kdbench.training.settings import Hardware

WATCHDOG = "TORCH_NCCL_ASYNC_ERROR_HANDLING"


def test_a_rank_whose_gpu_is_taken_does_not_count_as_arrived(tmp_path, monkeypatch):
    def taken(_device):
        raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", taken)
    monkeypatch.setattr(torch.backends.cuda, "enable_cudnn_sdp", lambda _: None)
    store = (meeting := Meeting(str(tmp_path / "ranks"))).open()
    store.add("arrived", 1)
    spec = SimpleNamespace(context=SimpleNamespace(hardware=Hardware(), prepare_only=True))
    with pytest.raises(RuntimeError, match="busy"):
        arrive(meeting, Ranks(1, 2, "cuda:1"), spec)
    assert store.add("arrived", 0) == 1


def test_the_devices_connect_at_once_and_the_watchdog_leaves_the_aborting_to_us(monkeypatch):
    reduced = []
    monkeypatch.setattr(dist, "all_reduce", reduced.append)
    monkeypatch.setenv(WATCHDOG, "1")  # as torchrun sets it
    try:
        with joined(dist.HashStore(), Ranks(0, 1), on_loopback=True):
            assert (len(reduced), os.environ[WATCHDOG]) == (1, "0")
            abort(Ranks(0, 1, "cuda:0"))  # by a private function of PyTorch's, which no CPU run calls
            assert not dist.is_initialized()
    finally:
        leave()
    assert os.environ[WATCHDOG] == "1"
