"""Chooses how fp32 matrices are multiplied.

PyTorch gives a CPU's products to MKL, which is slow on AMD's. Its one switch to oneDNN is the matmul
precision "medium", which permits rounding the inputs to bf16. oneDNN does that only with Intel's AMX, so
elsewhere the switch changes the library, and the arithmetic stays fp32.
"""

import os
from functools import cache

import torch

from kdbench.training.settings import Hardware, Speed

_CAPACITIES = ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")  # of oneDNN's and PyTorch's kernels
_FP32, _TF32, _ONEDNN = "highest", "high", "medium"
_NARROWEST = 384  # oneDNN builds a kernel for each new shape, which small products do not repay
_KEPT_KERNELS = "32"  # each new shape costs 0.6 MB, and by default 1,024 are kept


def reset_matmul_precision(device: torch.device, hardware: Hardware) -> None:
    """Sets fp32 products to TF32 on a GPU where `hardware` asks for it, and else to plain fp32."""
    is_tf32 = (hardware.precision, device.type) == ("tf32", "cuda")
    torch.set_float32_matmul_precision(_TF32 if is_tf32 else _FP32)


def use_onednn_if_faster(device: torch.device, hardware: Hardware, speed: Speed, width: int) -> None:
    """Gives the products to oneDNN if that pays for models of that width, until `reset_matmul_precision`."""
    if speed.onednn and width >= _NARROWEST and _is_fp32_on_cpu(device, hardware) and onednn_pays():
        torch.set_float32_matmul_precision(_ONEDNN)


def limit_kept_kernels(device: torch.device, hardware: Hardware) -> None:
    """Limits how many kernels oneDNN keeps in memory.

    Call it before any model runs, since oneDNN reads the limit at its first kernel, which may be GELU.
    """
    if _is_fp32_on_cpu(device, hardware) and _is_recent_amd():
        for capacity in _CAPACITIES:
            os.environ.setdefault(capacity, _KEPT_KERNELS)


def drop_inherited_kernel_limit() -> None:
    for capacity in _CAPACITIES:
        os.environ.pop(capacity, None)


def uses_tf32() -> bool:
    return torch.get_float32_matmul_precision() == _TF32


def uses_onednn() -> bool:
    return torch.get_float32_matmul_precision() == _ONEDNN


@cache
def onednn_pays() -> bool:
    """Whether oneDNN multiplies faster than MKL on this CPU, and in full fp32."""
    return _is_recent_amd() and _onednn_keeps_every_bit()


def _is_fp32_on_cpu(device: torch.device, hardware: Hardware) -> bool:
    return device.type == "cpu" and hardware.precision in ("fp32", "tf32")


def _is_recent_amd() -> bool:
    """Whether the CPU is AMD's Zen 4 or later.

    On older CPUs PyTorch ignores the switch, and on Intel's MKL is as fast.
    """
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu.get("cpu_name", "") and bool(cpu.get("avx512_bf16")) and not cpu.get("amx_tile")


def _onednn_keeps_every_bit() -> bool:
    """Whether oneDNN multiplies in full fp32. No document promises it, so every process checks."""
    values, identity = torch.full((2, 256, 256), 1 + 2**-23), torch.eye(256)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(_ONEDNN)
    try:
        products = values @ identity, identity @ values.mT, values @ identity.repeat(2, 1, 1)
        return all(product.equal(values) for product in products)
    finally:
        torch.set_float32_matmul_precision(before)
