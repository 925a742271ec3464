import pytest
import torch

from kdbench.errors import OUT_OF_MEMORY
from kdbench.training.execute import execute


@pytest.mark.parametrize(
    ("error", "is_memory"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
    ],
)
def test_every_way_of_running_out_of_memory_has_one_cause(bench, monkeypatch, error, is_memory):
    def fail(*_):
        raise error

    monkeypatch.setattr("kdbench.training.execute.train", fail)
    (run,) = bench.plan("method=finetune").students
    assert execute(run.spec).startswith(OUT_OF_MEMORY) == is_memory
