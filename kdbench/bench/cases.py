"""The benchmark's cases. Each gives plain data, which is what `--json` writes."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from kdbench.bench.sides import floor, kdbench_loop, set_up
from kdbench.bench.textbrewer_side import textbrewer_loop
from kdbench.bench.turns import Record, Side, take_turns
from kdbench.bench.workload import BATCH_SIZE, MAX_LENGTH, SST2, Corpus, Size, Workload, make_workload
from kdbench.errors import UserError
from kdbench.runs.cache_dir import CacheDir
from kdbench.training.settings import Hardware, Speed

Figures = dict[str, Any]

METHODS = ("kd", "ckd", "fsd", "fcd", "one_to_one", "knn")
SWEEP = ("method=ckd", "lambda_wr=0.1,1,10", "temperature=3,4", "seed=0,1", "epochs=2")
_LOSS_TOLERANCE = {"fp32": 1e-4, "tf32": 1e-2, "bf16": 3e-2}


@dataclass(frozen=True)
class Benchmark:
    """The settings of one benchmark, with a method for each case."""

    folder: Path
    size: Size
    steps: int
    data_dir: Path | None
    hardware: Hardware
    speed: Speed

    def against_textbrewer(self, corpus: Corpus) -> Figures:
        """Times TextBrewer's step, kdbench's with a live and with a cached teacher, and the floor."""
        if find_spec("textbrewer") is None:
            raise UserError("the benchmark runs TextBrewer. Install it: pip install textbrewer==0.2.1.post1")
        workload = self._workload(corpus)
        sides: dict[str, Side] = {
            "textbrewer_128": partial(textbrewer_loop, workload, MAX_LENGTH),
            "textbrewer_longest": partial(textbrewer_loop, workload, None),
            **_live_and_cached(workload),
            "floor": partial(floor, workload),
        }
        return {
            "rows": "real" if workload.is_real else "made up",
            **self._compare(sides, workload, corpus.task),
        }

    def methods(self) -> Figures:
        """Times each method's step with a live and with a cached teacher, and sizes its cache."""
        workload, figures = self._workload(SST2), {}
        for method in METHODS:
            variant = replace(workload, spec=workload.spec.model_copy(update={"terms": _terms_of(method)}))
            shutil.rmtree(self._cache_dir.folder, ignore_errors=True)
            figures[method] = self._compare(_live_and_cached(variant), variant, method)
            size = sum(file.size for file in self._cache_dir.entries())
            figures[method]["cache_bytes_per_row"] = size // (workload.spec.data.max_train or 1)
        return figures

    def more_rows(self) -> Figures:
        """Times the cached step on the usual rows, and on ten times as many."""
        workloads = {f"{factor}x": self._workload(SST2, factor) for factor in (1, 10)}
        sides = {name: _live_and_cached(workload)["cached"] for name, workload in workloads.items()}
        records = self._take_turns(sides, workloads["1x"], "more rows")
        return {
            "rows": {name: workload.spec.data.max_train for name, workload in workloads.items()},
            **_figures(records),
        }

    def sweep(self) -> Figures:
        """Times whole commands in new processes and empty stores, with the cache and without."""
        from kdbench.launchers.jobs import literal  # the other cases run without Hydra

        spec, seconds = self._workload(SST2).spec, {}
        assert spec.teacher is not None
        assert spec.model.source is not None
        common = [
            *SWEEP,
            "teacher=ready",
            f"teacher.checkpoint={literal(spec.teacher.source.folder)}",
            "teacher.labels=[negative,positive]",
            f"student.checkpoint={literal(spec.model.source.folder)}",
            "student.layers=null",
            f"data_dir={literal(Path(str(spec.data.data_dir)))}",
            f"max_train={spec.data.max_train}",
            f"max_eval={spec.data.max_eval}",
            "wandb.mode=disabled",
            *(
                f"hardware.{key}={value}"
                for key, value in self.hardware.model_dump(exclude_none=True).items()
            ),
            *(f"speed.{key}={value}" for key, value in self.speed),
        ]
        for name in ("live", "cached"):
            store = self.folder / f"sweep-{name}"
            overrides = [f"output_dir={literal(store)}", f"cache.enabled={name == 'cached'}"]
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "kdbench", "run", "-m", *common, *overrides],
                capture_output=True,
                text=True,
            )
            seconds[name] = time.perf_counter() - started
            if done.returncode:
                raise UserError(f"the benchmark's sweep failed: {done.stderr[-1000:]}")
            shutil.rmtree(store)
        return {"overrides": list(SWEEP), "rows": spec.data.max_train, "seconds": seconds}

    @property
    def _cache_dir(self) -> CacheDir:
        return CacheDir(self.folder / "glue-sst2-1" / "outputs" / "cache")

    def _workload(self, corpus: Corpus, factor: int = 1) -> Workload:
        folder = self.folder / f"{corpus.task.replace('/', '-')}-{factor}"
        shutil.rmtree(folder, ignore_errors=True)
        rows = factor * BATCH_SIZE * self.steps
        return make_workload(corpus, self.size, rows, self.data_dir, self.hardware, self.speed, folder)

    def _take_turns(self, sides: dict[str, Side], workload: Workload, description: str) -> dict[str, Record]:
        is_trial = self.size == "tiny"  # of the command itself, whose time would all go on imports
        return take_turns(sides, workload.warm_up(self.steps), self.steps, description, fork=is_trial)

    def _compare(self, sides: dict[str, Side], workload: Workload, description: str) -> Figures:
        figures = _figures(self._take_turns(sides, workload, description))
        check_losses(figures["loss"], _LOSS_TOLERANCE[self.hardware.precision])
        return figures


def check_losses(losses: dict[str, float], tolerance: float) -> None:
    """Raises unless every side's loss is within the relative `tolerance` of the live side's."""
    if not all(abs(loss - losses["live"]) <= tolerance * abs(losses["live"]) for loss in losses.values()):
        raise UserError(f"the sides do not compute the same loss, so their times mean nothing: {losses}")


def _live_and_cached(workload: Workload) -> dict[str, Side]:
    with set_up(workload, cached=True):  # filled here, so that the cached side never loads the teacher
        return {
            "live": partial(kdbench_loop, workload, False),
            "cached": partial(kdbench_loop, workload, True),
        }


def _figures(records: dict[str, Record]) -> Figures:
    return {
        "seconds_per_step": {name: median(record.seconds) for name, record in records.items()},
        "quartiles": {
            name: quantiles(record.seconds, method="inclusive")[::2] for name, record in records.items()
        },
        "seconds": {name: record.seconds for name, record in records.items()},
        "loss": {name: record.loss for name, record in records.items() if record.loss is not None},
        "peak_bytes": {name: record.peak_bytes for name, record in records.items() if name != "floor"},
    }


def _terms_of(method: str) -> object:
    from kdbench.sweep.compose.composer import ConfigComposer
    from kdbench.sweep.compose.validation import resolve
    from kdbench.sweep.planning.checks import plan_terms
    from kdbench.sweep.search.stages import expand

    (point,) = expand([f"method={method}"], ConfigComposer.open())
    return plan_terms(resolve(point)[0], point, "classification")[0]
