"""The steps a second of one run on several ranks, against one rank. Each rank has one thread.

python scripts/measure_ranks.py --ranks 2 method=kd task=glue/sst2 preset=laptop

The overrides are those of `kdbench run`, for one run. The two sides take turns, so that a change in the
load meets both. Only the steps after a warm-up are timed, with all that the loop does between them.
"""

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

import kdbench
from kdbench.training.loop.trainer import Trainer

WARM_UP = 5  # steps


@contextmanager
def timing_steps(starts: dict[int, float], timed: tuple[int, int]) -> Iterator[None]:
    """Notes when rank 0, which is this process, begins those two steps. The last run's times remain.

    A callback could not time it, since a run with callbacks updates the whole embedding table.
    """
    step = Trainer.training_step

    def noting(trainer: Trainer, info: Any) -> float | None:
        if info.step in timed:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            starts[info.step] = time.perf_counter()
        return step(trainer, info)

    with patch.object(Trainer, "training_step", noting):
        yield


def steps_a_second(overrides: list[str], ranks: int, steps: int, store: str) -> float:
    starts: dict[int, float] = {}
    last = WARM_UP + steps
    fixed = [f"hardware.devices_per_run={ranks}", f"train.max_steps={last + 1}", f"output_dir={store}"]
    with timing_steps(starts, (WARM_UP, last)):
        (run,) = kdbench.run(*overrides, *fixed, "force=true")
    if last not in starts:
        raise SystemExit(f"Run {run.id} has too few steps. Raise max_train or epochs, or lower --steps.")
    return steps / (starts[last] - starts[WARM_UP])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=40, help="that are timed in each turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("overrides", nargs="*")
    flags = parser.parse_intermixed_args()
    # Enough rows for one epoch of batches of 32, and a teacher that is there at once.
    rows = 32 * (WARM_UP + flags.steps + 1)
    defaults = [f"max_train={rows}", "max_eval=8", "epochs=100", "log.score_every=100", "keep=none"]
    defaults += ["teacher.train.max_steps=1", "hardware.threads=1", "wandb.mode=disabled"]
    defaults += ["checkpoint.every_seconds=null", "log.gradient_shares=false", "cache.enabled=true"]
    logging.disable(logging.INFO)
    ratios = []
    with TemporaryDirectory() as store:
        for _ in range(flags.turns):
            one, several = (
                steps_a_second([*defaults, *flags.overrides], ranks, flags.steps, store)
                for ranks in (1, flags.ranks)
            )
            ratios.append(several / one)
            print(f"steps a second: {one:.2f} on 1 rank, {several:.2f} on {flags.ranks}", flush=True)
    print(f"ratio: {median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
