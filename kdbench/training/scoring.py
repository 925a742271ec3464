"""Scores predictions by the task's metrics and by the user's own, under `train.metrics`."""

import copy
import math
import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kdbench.console import log
from kdbench.errors import UserError, first_line
from kdbench.runs.resamples import RESAMPLES, draws
from kdbench.schema import TARGET
from kdbench.tasks.data import TaskData
from kdbench.tasks.kinds.base import Predictions
from kdbench.terms.plugins import checked_options, find, parameters_of
from kdbench.training.evaluation import Metrics, score_splits
from kdbench.training.settings import TrainOptions

_SECONDS_OF_RESAMPLING = 120


class OwnMetric:
    """A function `(labels, predictions) -> float` with its options. It gets `logits` too if it names them."""

    def __init__(self, name: str, plugin: Mapping[str, Any]) -> None:
        self.name, self._function = name, find(plugin[TARGET])
        parameters = parameters_of(self._function)
        if isinstance(self._function, type) or len(parameters.keys() - {"logits"}) < 2:
            raise UserError(f"{plugin[TARGET]} should be a function of the labels and the predictions.")
        self._takes_logits = "logits" in parameters
        self.options = checked_options(self._function, plugin, leading=2, supplied=["logits"])

    def __call__(self, labels: Any, predictions: Any, logits: Any) -> float:
        """Each argument has an item for each example. The function gets copies, which it may change."""
        further = {"logits": copy.deepcopy(logits)} if self._takes_logits else {}
        columns = copy.deepcopy((labels, predictions))
        try:
            value = self._function(*columns, **further, **self.options)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise UserError(
                f"the metric {self.name} raises {type(error).__name__}: {first_line(error).rstrip('.')}. It "
                "gets the labels and the predictions, and the logits if it has an argument of that name. The "
                "traceback is in the run's run.log."
            ) from error
        try:
            if math.isfinite(number := float(value)):
                return number
        except (TypeError, ValueError):
            pass
        raise UserError(f"the metric {self.name} gives {str(value)[:40]}. Make it return one finite number.")


class Scorer:
    """Gives a run's metrics by split, with the primary one first."""

    def __init__(self, data: TaskData, options: TrainOptions) -> None:
        self._data = data
        self._own = {
            name: OwnMetric(name, plugin) for name, plugin in sorted(options.metrics.items()) if plugin
        }
        self.primary: str = options.primary_metric or data.task.metrics[0]

    def __call__(self, predictions: Mapping[str, Predictions]) -> Metrics:
        metrics = score_splits(self._data, predictions)
        for split, scores in metrics.items():
            if self._own:
                columns = self._columns(split, predictions[split])
                scores |= {name: metric(*columns) for name, metric in self._own.items()}
            if self.primary in scores:
                metrics[split] = {self.primary: scores[self.primary]} | scores
        return metrics

    def resampled(self, dev: Predictions) -> list[float] | None:
        """Returns the primary metric on each of the report's resamples of dev, if it is the user's own."""
        if (metric := self._own.get(self.primary)) is None:
            return None
        columns, scores = self._columns("dev", dev), []
        deadline = time.monotonic() + _SECONDS_OF_RESAMPLING
        try:
            with warnings.catch_warnings(action="ignore"):
                for rows in draws(len(columns[0])):
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"that takes over {_SECONDS_OF_RESAMPLING} seconds")
                    scores.append(metric(*(_taken(column, rows) for column in columns)))
        except Exception as error:  # such as an AUC where a resample has one class. The run is still good
            log.warning(
                f"the metric {metric.name} cannot score {RESAMPLES} resamples of dev ({first_line(error)}), "
                "so a report will claim no difference for this run."
            )
            return None
        return scores

    def _columns(self, split: str, predictions: Predictions) -> list[Any]:
        labels = self._data.kind.label_columns(self._data.scored[split])["label"]
        columns = (labels, predictions["prediction"], predictions["logits"])
        return [column.to_pylist() if isinstance(column, pa.Array) else column for column in columns]


def _taken(column: Any, rows: Any) -> Any:
    return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows]
