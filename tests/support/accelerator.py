"""A stand-in accelerator: a PyTorch backend that computes on the CPU, but is as strict as CUDA.

It refuses to mix its tensors with the CPU's, draws from a generator of its own, and notes each place where
CUDA would make the host wait. It has no pinned memory and no fused attention. A backend cannot be removed,
so tests reach it through `tests.support.stand_in`, which keeps it in another process.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils, backend_registration

NAME = "standin"
CPU = torch.device("cpu")
aten = torch.ops.aten

seen = SimpleNamespace(operators=0, waits=Counter())  # the waits by "FILE:FUNCTION"

_ROOT = str(Path(__file__).parents[2])
_OURS = (f"{_ROOT}/kdbench/", f"{_ROOT}/tests/")
_FACTORIES = ["_to_copy", "arange", "empty", "empty_strided", "eye", "full", "linspace", "ones", "rand"]
_FACTORIES += ["randint", "randn", "randperm", "scalar_tensor", "tril_indices", "triu_indices", "zeros"]
_INDEXING = {"index", "index_put", "_index_put_impl"}
_FILLING = {"fill", "masked_fill", "index_fill"}
_UNTAGGED_READS = {"_linalg_check_errors", "histc", "is_nonzero"}
_generator = torch.Generator()
_libraries = []  # their kernels last only as long as they do


class DeviceTensor(torch.Tensor):
    """`held` is the CPU tensor behind it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=device()
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, *args, **(kwargs or {}))

    # PyTorch has these five for plain tensors only.
    def tolist(self):
        _wait()
        return self.held.tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def __deepcopy__(self, memo):
        copied = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(copied, self.requires_grad)
        return copied.requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __repr__(self):
        return f"{self.held} on {NAME}"


@cache
def device():
    return torch.device(NAME, 0)


def plug_in():
    backend = backend_registration._DummyBackendModule()
    backend.manual_seed_all = _generator.manual_seed
    backend.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    backend_registration._setup_privateuseone_for_python_backend(NAME, backend)
    torch.autograd.set_multithreading_enabled(False)  # else the backward pass runs in a thread of the device
    for kinds in (_foreach_utils._foreach_supported_types, optimizer._foreach_supported_types):
        kinds.append(DeviceTensor)

    operators, others = (
        torch.library.Library("aten", "IMPL"),
        torch.library.Library("_", "IMPL"),
    )
    _libraries.extend([operators, others])
    # These have no tensor of ours among their arguments, and so do not reach `__torch_dispatch__`.
    for packet in (getattr(aten, name) for name in _FACTORIES):
        for operator in (getattr(packet, overload) for overload in packet.overloads()):
            if any(argument.name == "device" for argument in operator._schema.arguments):
                operators.impl(operator, partial(_run, operator), "PrivateUse1")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for packet in (aten.linear, aten.addmm, aten.matmul, aten.scaled_dot_product_attention):
        operators.impl(packet.default, partial(_autocast, packet.default, None), "AutocastPrivateUse1")
    in_fp32 = partial(_autocast, aten.layer_norm.default, torch.float32)
    operators.impl(aten.layer_norm.default, in_fp32, "AutocastPrivateUse1")


def _autocast(operator, dtype, *args, **kwargs):
    dtype = dtype or torch.get_autocast_dtype(NAME)
    with torch.autocast(NAME, enabled=False):
        is_float = [isinstance(arg, torch.Tensor) and arg.is_floating_point() for arg in args]
        return operator(
            *(arg.to(dtype) if cast else arg for arg, cast in zip(args, is_float, strict=True)), **kwargs
        )


def _run(operator, *args, **kwargs):
    ours, strangers = {}, []

    def unwrapped(value):
        if isinstance(value, DeviceTensor):
            ours[id(value.held)] = value
            return value.held
        if isinstance(value, torch.Tensor):
            strangers.append(value)
        return [unwrapped(item) for item in value] if isinstance(value, list | tuple) else value

    def wrapped(value):
        if isinstance(value, torch.Tensor):
            return ours[id(value)] if kind.writes and id(value) in ours else DeviceTensor(value)
        return type(value)(map(wrapped, value)) if isinstance(value, list | tuple) else value

    kind, target = _kind_of(operator), kwargs.get("device")
    plain, options = unwrapped(args), {name: unwrapped(value) for name, value in kwargs.items()}
    stays = args[0].device.type == NAME if kind.name == "copy" else target is None or target.type == NAME
    if kind.name in ("copy", "_to_copy"):
        is_queued = kwargs.get("non_blocking") or (kind.name == "copy" and args[2:] == (True,))
        if not stays or (strangers and not is_queued):
            _wait()
    else:
        _check(kind, args, kwargs, strangers)
    seen.operators += not operator.is_view
    if target is not None:
        options["device"] = CPU
    with _own_generator() if kind.draws else nullcontext():
        result = operator(*plain, **options)
    if kind.reshapes:  # as `unsqueeze_` does, which the wrapper must follow
        with torch.no_grad():
            args[0].data = DeviceTensor(result)
        return args[0]
    return wrapped(result) if stays else result


@cache
def _kind_of(operator):
    name, tags = operator.overloadpacket.__name__.removesuffix("_"), set(operator.tags)
    value_dependent = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return SimpleNamespace(
        name=name,
        writes=operator._schema.is_mutable,
        reshapes=torch.Tag.inplace_view in tags,
        draws=torch.Tag.nondeterministic_seeded in tags,
        reads=bool(tags & value_dependent and name not in _INDEXING) or name in _UNTAGGED_READS,
        takes_scalars=torch.Tag.pointwise in tags or name in _INDEXING | _FILLING,
    )


def _check(kind, args, kwargs, strangers):
    """CUDA's rules: the CPU may supply a scalar to an elementwise operator, and indices at a wait's cost."""
    waits = kind.reads or (kind.name in _FILLING - {"fill"} and isinstance(args[-1], DeviceTensor))
    if kind.name in _INDEXING and isinstance(args[0], DeviceTensor):
        indices = [index for index in args[1] if index is not None]
        waits = any(index.dtype == torch.bool or index.device == CPU for index in indices)
        strangers = [tensor for tensor in strangers if all(tensor is not index for index in indices)]
    if kind.takes_scalars:
        strangers = [tensor for tensor in strangers if tensor.ndim or (kind.writes and tensor is args[0])]
    if (strangers and kwargs.get("device") is None) or kwargs.get("generator") is not None:
        raise RuntimeError(f"{kind.name} got something of the CPU's on the device, in {_caller()}")
    if waits:
        _wait()


def _wait():
    seen.waits[_caller()] += 1


def _caller():
    frame = sys._getframe()
    while frame and (frame.f_code.co_filename == __file__ or not frame.f_code.co_filename.startswith(_OURS)):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}" if frame else "elsewhere"


@contextmanager
def _own_generator():
    hosts = torch.get_rng_state()
    torch.set_rng_state(_generator.get_state())
    try:
        yield
    finally:
        _generator.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts)
