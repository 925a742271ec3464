"""What a plan will cost in disk and time, roughly."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import torch

from kdbench.console import counted, size_in_words
from kdbench.errors import UserError
from kdbench.features import HeadSpec
from kdbench.launchers.slots import divide_machine
from kdbench.models.loading import count_parameters
from kdbench.models.metadata import load_metadata
from kdbench.models.sources import ModelSource
from kdbench.models.transforms.base import StudentTransform, plan_transforms
from kdbench.sweep.planning.lengths import inputs_per_row, metadata_of, source_of
from kdbench.sweep.planning.plan import Plan
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.catalog import kind_of
from kdbench.training.backend.devices import AUTOCAST, choose_device, make_current
from kdbench.training.backend.matmul import limit_kept_kernels, reset_matmul_precision, use_onednn_if_faster
from kdbench.training.settings import Hardware
from kdbench.training.setup import why_live
from kdbench.training.spec import RunSpec

_BYTES_PER_WEIGHT, _BYTES_IN_CHECKPOINTS = 4, 36  # three checkpoints, each with Adam's two moments
_BYTES_WHEN_PAUSED = 16  # a weight, its two moments, and its best value so far
_BYTES_PER_PREDICTION, _BYTES_PER_RUN = 40, 50_000
# The share of the matmul rate that a whole step reaches. The GPU's is a guess.
_CPU_EFFICIENCY, _GPU_EFFICIENCY = 0.5, 0.2
# A GPU is no faster than the host issues operators. A block takes about this many, at a guessed price.
_OPERATORS_TO_TRAIN, _OPERATORS_TO_RUN, _SECONDS_PER_OPERATOR = 90, 30, 15e-6
_SECONDS_PER_RUN = 2
_GPU_MATMUL_SIZE = 4096  # enough for its full rate


@dataclass(frozen=True)
class _Size:
    parameters: int
    in_blocks: int
    layers: int


@dataclass(frozen=True)
class _Work:
    """The work of one run."""

    flops: float  # in the linear layers
    operators: float  # in the steps


def disk_warnings(plan: Plan) -> list[str]:
    """Returns a warning if the pending runs need more disk than is free."""
    needed, free = disk_needed(plan), shutil.disk_usage(plan.store.root).free
    if needed is None or needed <= free:
        return []
    return [
        f"the runs need about {size_in_words(needed)}, but {plan.store.root} has only {size_in_words(free)} "
        "free. Set keep=best or keep=none, or name another output_dir."
    ]


def disk_needed(plan: Plan) -> int | None:
    """Returns the bytes that the pending runs need, or None if a model or the data is unknown.

    The teacher cache is not counted, since it uses only what is free.
    """
    if plan.skipped:
        return None
    specs = [run.spec for run in plan.pending]
    finishing, paused = _finishing(plan), 0.0
    kept = {
        spec.keep_group or spec.id: _trained(spec).parameters
        * (1 if spec.keep_group else finishing.get(spec.id, 1))
        for spec in specs
        if spec.role == "teacher" or spec.context.keep != "none"
    }
    weights = round(_BYTES_PER_WEIGHT * sum(kept.values()))
    raced = {run for stage in plan.stages for own in stage.contests if own.ladder.shares for run in own.steps}
    if pausing := [spec for spec in specs if spec.id in raced]:
        parameters = sum(_trained(spec).parameters * max(1, finishing[spec.id]) for spec in pausing)
        paused = min(_BYTES_WHEN_PAUSED * parameters, 1e9 * pausing[0].context.checkpoint.paused_gb)
    scored = sum(len(split) for spec in specs for split in _rows(plan, spec).scored.values())
    largest = max((_trained(spec).parameters for spec in specs), default=0)
    at_once = min(len(specs), _runs_at_once(specs[0])) if specs else 0
    return (
        weights
        + round(paused)
        + _BYTES_PER_PREDICTION * scored
        + _BYTES_PER_RUN * len(specs)
        + _BYTES_IN_CHECKPOINTS * largest * at_once
    )


def _finishing(plan: Plan) -> dict[str, float]:
    """Returns, for each run of a contest, how many finished runs it stands for."""
    return {
        run: (contest.trials or min(contest.ladder.places, default=len(contest.entrants)))
        / len(contest.entrants)
        for stage in plan.stages
        for contest in stage.contests
        for run in contest.steps
    }


def describe_costs(plan: Plan) -> Iterator[str]:
    """Yields the lines on a plan's disk and time. The time rests on a matmul that it measures here."""
    if (needed := disk_needed(plan)) is None:
        yield "Disk and time: not known without the models and the data"
        return
    if not (specs := [run.spec for run in plan.pending]):
        return
    free, context = shutil.disk_usage(plan.store.root).free, specs[-1].context
    yield (
        f"Disk: about {size_in_words(needed)} with keep={context.keep}, and up to "
        f"{context.cache.budget_gb:g} GB of teacher cache; {size_in_words(free)} is free"
    )
    device, work = _device_here(context.hardware), list(_work(plan, specs))
    limit_kept_kernels(device, context.hardware)
    use_onednn_if_faster(device, context.hardware, context.speed, metadata_of(specs[-1]).shape.width)
    rate = _matmul_rate(device, AUTOCAST[context.hardware.precision] or torch.float32)
    reset_matmul_precision(device, context.hardware)
    on_gpu = device.type != "cpu"
    efficiency, price = (_GPU_EFFICIENCY, _SECONDS_PER_OPERATOR) if on_gpu else (_CPU_EFFICIENCY, 0)
    times = [(run.flops / (rate * efficiency), run.operators * price) for run in work]
    seconds, flops = sum(map(max, times)) + _SECONDS_PER_RUN * len(specs), sum(run.flops for run in work)
    yield f"Time: about {_duration(seconds)} on {'one GPU' if on_gpu else 'the CPU'} of this machine"
    yield (
        f"  from {flops / 1e12:,.1f} TFLOP in the models' linear layers, at {efficiency:.0%} "
        f"of the {rate / 1e9:,.0f} GFLOP/s just measured. Terms, and an uncached teacher, add to that"
    )
    if (devices := context.hardware.devices_per_run) > 1:
        yield f"  That is for one device a run, and does not allow for hardware.devices_per_run={devices}"
    if waiting := sum(issuing > computing for computing, issuing in times):
        yield (
            f"  In {counted(waiting, 'run')} the GPU will wait for the host, which needs about "
            f"{1000 * _OPERATORS_TO_TRAIN * price:.1f} ms a layer and batch; the time allows for that. "
        ) + (
            "More devices do not shorten such a run"
            if devices > 1
            else "With hardware.runs_per_gpu, several runs share a GPU"
        )


def _device_here(hardware: Hardware) -> torch.device:
    """Returns the configured device, or the CPU where the GPU is missing, as on a cluster's login node."""
    try:
        device = choose_device(hardware)
    except UserError:
        return torch.device("cpu")
    make_current(device)
    return device


def _work(plan: Plan, specs: list[RunSpec]) -> Iterator[_Work]:
    """Yields each run's work: six operations a weight and token in training, and two in a forward pass."""
    cached = Counter[object]()
    for spec in specs:
        data, size = _rows(plan, spec), _trained(spec)
        inputs, length = inputs_per_row(metadata_of(spec), data, spec.training.max_length)
        length = spec.training.max_length if spec.padding == "include" else length
        copies = spec.augmentation.copies * len(data.task.text_columns) if spec.augmentation else 0
        rows = ceil(
            inputs * (len(data.train) * (1 + copies) + (spec.unlabeled.rows if spec.unlabeled else 0))
        )
        phases = [spec.training, *(phase.applied_to(spec.training) for phase in spec.phases.values())]
        epochs = sum(phase.total_steps(rows) / phase.steps_per_epoch(rows) for phase in phases)
        scorings = ceil(epochs / (1 if spec.training.acts_on_scores else spec.context.log.score_every))
        if every := spec.training.train.score_steps:
            scorings = ceil(spec.training.total_steps(rows) / every)
        share = plan.shares_trained.get(spec.id, 1)
        epochs, scored = epochs * share, scorings * share * inputs * len(data.scored[data.dev_splits[0]])
        flops = size.in_blocks * length * (6 * epochs * rows + 2 * scored)
        operators = _OPERATORS_TO_TRAIN * size.layers  # a batch
        for member in spec.teacher.members if spec.teacher else ():
            teacher = _size(member.source, data.kind.head)
            one_pass = 2 * teacher.in_blocks * length * rows
            key = (str(member.identity()), spec.data_digest, spec.method, rows)
            is_live = why_live(spec, rows) is not None
            flops += one_pass * (epochs if is_live else not cached[key])
            operators += _OPERATORS_TO_RUN * teacher.layers * is_live
            cached[key] += 1
        yield _Work(flops, operators * epochs * ceil(rows / spec.training.batch_size))


def _rows(plan: Plan, spec: RunSpec) -> TaskData:
    return plan.planner.builder.inputs.rows_by_digest[spec.data_digest]


def _trained(spec: RunSpec) -> _Size:
    head = kind_of(spec.data.task).head
    return _size(source_of(spec), head, *spec.model.transforms(head))


@lru_cache(maxsize=256)
def _size(source: ModelSource, head: HeadSpec, *transforms: StudentTransform) -> _Size:
    model = plan_transforms(load_metadata(source, "student.checkpoint"), transforms)
    return _Size(
        count_parameters(model, head), count_parameters(model, head, embeddings=False), model.shape.layers
    )


def _runs_at_once(spec: RunSpec) -> int:
    context = spec.context
    if context.cluster.gpus is not None:
        jobs = context.cluster.max_parallel or 32  # few users get more of a cluster
        return jobs * context.slots.runs_per_gpu
    is_local = "slots" in context.config["hardware"]  # only `hardware=local` has the key
    return len(divide_machine(context.hardware, context.slots)) if is_local else 1


def _matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    size, times = (1024 if device.type == "cpu" else _GPU_MATMUL_SIZE), []
    square = torch.ones(size, size, device=device, dtype=dtype)
    for _ in range(5):
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"
