"""Checks of what a job finds around it: its device, the store, the sweep's inputs, and W&B."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors import safe_open

from kdbench.console import size_in_words
from kdbench.doctor.findings import Failed, Finding, Noted, examine
from kdbench.files import write_text
from kdbench.models.metadata import load_metadata
from kdbench.models.sources import ModelSource, has_weights, weight_files
from kdbench.runs.claims import LEASE_SECONDS, Claim, ClaimedError
from kdbench.runs.store import Store
from kdbench.runs.tracking import Tracker, TrackingConfig, obstacle_to_online
from kdbench.tasks.data import load_task
from kdbench.terms.user_modules import allow_imports_from
from kdbench.training.backend.devices import describe_hardware
from kdbench.training.spec import RunContext, RunSpec

_SHARE_IT = "Put output_dir on a file system that every node shares and can write to."


def check_device(device: torch.device, context: RunContext) -> Finding:
    """Describes the job's device. The check fails if a job that asks for a GPU trains on the CPU."""

    def test() -> str:
        machine = describe_hardware(device, context.hardware)
        if device.type == "cuda":
            free, total = map(size_in_words, torch.cuda.mem_get_info(device))
            which = f"{machine['name']} (GPU {machine['visible_gpus'] or 0}) on {machine['host']}"
            return f"{which}, {free} of {total} free, CUDA {torch.version.cuda}"
        if device.type == "cpu" and context.cluster.gpus:
            raise Failed(
                f"the job asks for a GPU, but trains on the CPU of {machine['host']}, "
                f"with PyTorch {torch.__version__}",
                "Install PyTorch's CUDA build and load the driver's modules in hardware.setup, "
                "or set hardware.gpus=0.",
            )
        return f"{device.type} on {machine['host']}, {machine['threads']} threads"

    return examine("device", test, "Check the driver with nvidia-smi, or use hardware.device=cpu.")


def check_store(folder: Path, launchers_claim: Claim) -> Iterator[Finding]:
    """Checks that the store's locks and clock work from the job's machine.

    `folder` lies in the store. The launcher holds its claim for as long as the job runs.
    """

    def locks() -> str:
        try:
            with launchers_claim.held(wait=False):
                raise Failed("the job took a lock that its launcher holds, so two could train one run")
        except ClaimedError:
            pass
        job_claim = Claim(folder / f"{os.getpid()}.claim")
        for _ in range(2):  # a released one can be taken again
            with job_claim.held(wait=False):
                if job_claim.owner() is None:
                    raise Failed("a lock does not show who holds it")
        return f"the job sees the lock of {launchers_claim.owner() or 'its launcher'}, and takes its own"

    def clock() -> str:
        write_text(stamp := folder / "clock.txt", "")
        gap = abs(time.time() - stamp.stat().st_mtime)
        if gap > LEASE_SECONDS / 4:
            raise Failed(
                f"the file system's clock is {gap:.0f} s off this machine's, so live runs can seem dead",
                "Have the clocks synchronised, or name an output_dir on another file system.",
            )
        return f"within {gap + 1:.0f} s of this machine's"

    yield examine("the store's locks", locks, _SHARE_IT)
    yield examine("the store's clock", clock, _SHARE_IT)


def check_inputs(specs: Sequence[RunSpec]) -> Iterator[Finding]:
    """Checks that the job finds each model, data set and term of the sweep without the network."""

    def model(source: ModelSource) -> str:
        if not (source.folder / "config.json").is_file():
            where = "HF_HOME" if source.on_hub else "the model"
            raise Failed(f"the job cannot see {source.folder}", f"Put {where} where every node sees it.")
        load_metadata(source, "checkpoint")
        if not has_weights(source.folder):
            return "its config and tokenizer load"
        for file in weight_files(source.folder):  # either opens only if it has its whole length
            if file.suffix == ".safetensors":
                safe_open(file, "pt")
            elif file.suffix == ".bin":
                torch.load(file, map_location="meta", weights_only=True)
        return "its config, tokenizer and weights open"

    def data(spec: RunSpec) -> str:
        rows = load_task(spec.data, Store(spec.context.output_dir).cache, is_planned=True)
        if rows.digest != spec.data_digest:
            raise Failed("the job reads other rows than its launcher")
        return f"{len(rows.train):,} training rows"

    def terms() -> str:
        for spec in specs:
            allow_imports_from(spec.context.import_paths)
            for term in spec.terms.values():
                term.build()
        return "all are imported"

    for source in dict.fromkeys(source for spec in specs for source in spec.sources):
        yield examine(source.checkpoint, partial(model, source), "Download or save the model again.")
    for name, spec in {spec.data.task.name: spec for spec in specs}.items():
        yield examine(
            name, partial(data, spec), "Put the data where every node sees it, under the same path."
        )
    yield examine("terms", terms, "Put their modules where every node sees them, under the same path.")


def check_wandb(config: TrackingConfig, folder: Path) -> Finding:
    """Checks that W&B can log in the configured mode.

    It logs a run offline, and only asks the server who we are, so the user's project gets no stray run.
    """

    def test() -> str:
        if config.mode == "disabled" or (config.mode, os.getenv("WANDB_MODE")) == ("auto", "disabled"):
            return "disabled"
        with TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            tracker = Tracker(config.model_copy(update={"mode": "offline"}), Path(scratch), Path(scratch))
            tracker.log({"step": 1})
            if not tracker.finish({}):
                raise Failed("W&B cannot log here, even offline")
        if config.mode == "offline":
            return "logs offline"
        if (obstacle := obstacle_to_online(folder)) is None:
            return "the server accepts your login"
        if config.mode == "online":
            raise Failed(f"wandb.mode=online, but {obstacle}", "Mend that, or set wandb.mode=offline.")
        raise Noted(
            f"runs will log offline, since {obstacle}", "A launch ends with the command to upload them."
        )

    return examine("W&B", test, "Install wandb again, or set wandb.mode=disabled.")
