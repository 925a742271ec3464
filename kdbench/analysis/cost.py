"""What a model costs to run, and what it cost to train."""

from statistics import fmean
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from kdbench.errors import UserError
from kdbench.features import Tokens
from kdbench.models.feature_model import FeatureModel
from kdbench.runs.analyses import Cost
from kdbench.runs.store import Result, Store
from kdbench.shipping.finished import LoadedModel
from kdbench.shipping.measure import latencies

FLOP_TOKENS = 128
TIME_BASELINE = "kd"


def costs(models: list[LoadedModel]) -> list[Cost]:
    """Returns each model's size, FLOPs and latency. They are timed on the CPU, in turns."""
    feature_models = [FeatureModel(loaded.model.cpu(), pack=False).eval() for loaded in models]
    times = latencies(
        [(feature_model, loaded.inputs) for feature_model, loaded in zip(feature_models, models, strict=True)]
    )
    return [
        Cost(
            parameters=sum(parameter.numel() for parameter in feature_model.parameters()),
            flops=linear_flops(feature_model),
            milliseconds=milliseconds,
        )
        for feature_model, milliseconds in zip(feature_models, times, strict=True)
    ]


@torch.no_grad()
def linear_flops(feature_model: FeatureModel) -> int:
    """Returns the FLOPs as CKD's Table 4 counts them: for 128 tokens, without attention's own products."""

    def counted(length: int) -> int:
        tokens = Tokens(
            torch.ones(1, length, dtype=torch.long), None, torch.ones(1, length, dtype=torch.bool)
        )
        with FlopCounterMode(display=False) as counter:
            feature_model(tokens)
        operations = counter.get_flop_counts()["Global"]
        return int(sum(operations.get(product, 0) for product in (torch.ops.aten.mm, torch.ops.aten.addmm)))

    # They grow by the same amount with each token, and a model may have fewer positions than 128.
    two, three = counted(2), counted(3)
    return two + (FLOP_TOKENS - 2) * (three - two)


def time_against_baseline(result: Result, store: Store) -> float | None:
    """Returns the training time over that of the store's like runs of plain KD, as in FSD's Table 8."""

    def likeness(run: Result) -> list[Any]:
        hardware = [run["hardware"].get(key) for key in ("device", "name", "threads", "precision", "devices")]
        return [run["data_digest"], run["parameters"], run["max_length"], hardware]

    seconds = []
    for folder in store.runs():
        try:
            other = folder.result()
            if other and other["method"] == TIME_BASELINE and likeness(other) == likeness(result):
                seconds.append((other["steps"] != result["steps"], other["train_seconds"]))
        except (UserError, OSError, KeyError):  # a damaged run is no baseline
            continue
    # Those with as many steps, if there are any.
    nearest = [taken for is_unlike, taken in seconds if is_unlike == min(seconds)[0]]
    return result["train_seconds"] / fmean(nearest) if any(nearest) else None
