"""Reads a store's runs for a report. A damaged one is named, and never stops the others."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import yaml
from pyarrow import parquet
from pydantic import BaseModel, FiniteFloat

from kdbench.digests import digest_values
from kdbench.errors import UserError, first_line
from kdbench.report.results.status import RunState, manifests, run_states, why_empty
from kdbench.runs.manifest import Manifest
from kdbench.runs.selection import selection_split
from kdbench.runs.store import Result, RunFolder, Store, dev_score
from kdbench.runs.tracking import flatten
from kdbench.tasks.kinds.packed_answers import COLUMNS, unpacked
from kdbench.tasks.kinds.resampling import gives_one_answer

FlatConfig = dict[str, str]  # flat config keys, with their values as text

# The keys that have no bearing on a result. Of the task's, the rest are covered by the digest of its rows.
_OF_NO_BEARING = {"seed", "data_dir", "output_dir", "keep", "budget", "force", "dry_run", "hardware", "speed"}
_OF_NO_BEARING |= {"cache", "checkpoint", "log", "wandb", "report", "sweep", "task"}
_OLD_BEHAVIOUR = {"student.pick": "bottom"}  # of the keys that an older config.yaml lacks
# Later keys, which count only where they are not at these values. So old runs and new ones still pool.
_UNLESS_SET: dict[str, Any] = {f"student.{key}": None for key in ("width", "heads", "ffn", "vocabulary")} | {
    "student.fit": "auto",
    "train.freeze": [],
    "teacher.train.freeze": [],
    "train.score_steps": None,
    "train.patience": None,
    "teacher.train.score_steps": None,
    "teacher.train.patience": None,
    "method.gradient_share": None,
    "teacher.from_table": False,
    "teacher.columns": None,
    "teacher.values": "auto",
    "teacher.run": None,
    "student.run": None,
}
_OF_THE_LOOP: dict[str, Any] = {
    "optimizer": None,
    "layer_decay": 1,
    "gradient_checkpointing": False,
    "metrics": {},
    "primary_metric": None,
    "callbacks": {},
}
_UNLESS_SET |= {
    f"{role}train.{key}": value for role in ("", "teacher.") for key, value in _OF_THE_LOOP.items()
}
_TASK_KEYS = ("span", "unlabeled", "labels", "class_weights", "thresholds", "holdout")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, where PyYAML has it


class _Sized(BaseModel):
    checkpoint: str
    layers: int


class _Teacher(_Sized):
    run: str | None
    parameters: int
    weights_digest: str


class _Reported(BaseModel):
    """What a report reads of result.json."""

    id: str
    role: str
    method: str
    task: str
    seed: int
    command: str
    primary_metric: str
    metrics: dict[str, dict[str, FiniteFloat]]
    teacher_metrics: dict[str, dict[str, FiniteFloat]] | None = None
    teacher: _Teacher | None = None
    model: _Sized
    parameters: int
    weights_digest: str
    rows: dict[str, int]
    complete: dict[str, bool]
    data: dict[str, Any]
    data_digest: str
    hardware: dict[str, Any]
    train_seconds: FiniteFloat
    max_length: int
    finished: str


REPORTED_KEYS = tuple(_Reported.model_fields)


@dataclass(frozen=True)
class RunRecord:
    """A finished run's result and config, from a store or from a file of collected runs."""

    folder: RunFolder | None  # None for a row of a file
    result: Result
    config: FlatConfig  # all that is known to determine it, but the seed
    is_collapsed: bool | None  # it gives every dev row one answer. None: its predictions cannot be read
    answers: str | None = None  # those that its row carries, packed

    @property
    def id(self) -> str:
        return self.folder.path.name if self.folder else str(self.result["id"])

    @property
    def seed(self) -> int:
        return int(self.result["seed"])

    @property
    def score(self) -> float:
        return dev_score(self.result)

    def choices(self, is_tuned: bool = False) -> dict[str, str]:
        """Returns the split that chose each thing that a score chose. `is_tuned`: a search picked it."""
        split, own = selection_split(self.result["metrics"]), "teacher." * (self.result["role"] == "teacher")
        made = {
            "settings": is_tuned,
            "weights": self.config.get(f"{own}select") == "best",
            "length": f"{own}train.patience" in self.config,
            **dict.fromkeys(self.result.get("steered", ()), True),
        }
        choices = {what: split for what, is_made in made.items() if is_made}
        if self.config.get("task.thresholds") == "tuned":
            choices["thresholds"] = "tuning" if split == "dev" else split
        return choices

    def dev_answers(self) -> pa.Table:
        """Returns each dev row's label and prediction."""
        if self.folder:
            return parquet.ParquetFile(self.folder.predictions("dev")).read(COLUMNS)
        if self.answers is None:
            raise KeyError(f"the row of run {self.id} carries no predictions")
        return unpacked(self.answers)

    def curve(self) -> list[dict[str, float]]:
        """Returns the metrics that training logged, or nothing if they cannot be read."""
        try:
            lines = self.folder.curve.read_bytes().splitlines() if self.folder else []
            records = [{key: float(value) for key, value in json.loads(line).items()} for line in lines]
        except (OSError, ValueError, TypeError, AttributeError):
            return []
        return [record for record in records if "epoch" in record]


@dataclass
class StoredRuns:
    """The sweeps and runs that a report covers, finished or not."""

    store: Store | None  # None if all come from files
    sweeps: list[Manifest]  # the oldest first
    entries: dict[str, RunRecord] = field(default_factory=dict)
    absent: dict[str, RunState] = field(default_factory=dict)  # the runs without a usable result
    problems: list[str] = field(default_factory=list)  # files that could not be read

    @property
    def missing(self) -> dict[str, RunState]:
        """The absent runs, but for those that a search has paused."""
        return {run: state for run, state in self.absent.items() if state.state != "paused"}

    def failure(self, run: str) -> dict[str, Any]:
        return (self.store and self.store.run(run).failure()) or {}

    def of_sweep(self, sweep: Manifest) -> "StoredRuns":
        """Returns only this sweep and its runs."""
        runs = {run for stage in sweep.stages for run in stage.runs}
        records = {run: record for run, record in self.entries.items() if run in runs}
        return StoredRuns(
            self.store, [sweep], records, {run: self.absent[run] for run in self.absent if run in runs}
        )


def read_store(store: Store, only: Sequence[str] = (), task: str | None = None) -> StoredRuns:
    """Reads a store's sweeps and runs. `only` names sweeps, each by its name or by the start of its id."""
    sweeps, unreadable = manifests(store)
    states = run_states(store, sweeps)
    if not states:
        raise UserError(why_empty(store))
    if only:
        named = {sweep.id for name in only for sweep in named_sweeps(sweeps, name)}
        sweeps = [sweep for sweep in sweeps if sweep.id in named]
        wanted = {run for sweep in sweeps for stage in sweep.stages for run in stage.runs}
        states = {run: state for run, state in states.items() if run in wanted}
    if task is not None:
        states = _of_task(store, sweeps, states, task)
    stored = StoredRuns(store, sweeps, problems=[f"{path} cannot be read." for path in unreadable])
    for run, state in states.items():
        if state.state != "done":
            stored.absent[run] = state
            continue
        try:
            stored.entries[run] = record = read_record(store.run(run))
        except UserError as error:
            stored.absent[run] = RunState("damaged", str(error))
        else:
            if record.is_collapsed is None:
                stored.problems.append(
                    f"the predictions of run {run} cannot be read. Its score counts, but supports no claim."
                )
    return stored


def _of_task(
    store: Store, sweeps: list[Manifest], states: dict[str, RunState], task: str
) -> dict[str, RunState]:
    """Returns the states of the runs on `task`. An absent run whose task is not known stays."""
    tasks = planned_tasks(sweeps)
    for run, state in states.items():
        record = store.run(run).result() if state.state == "done" else store.run(run).failure()
        tasks |= {run: record["task"]} if record and "task" in record else {}
    if task not in tasks.values():
        raise UserError(
            f"there is no run on the task {task}. There are: {', '.join(sorted({*tasks.values()}))}."
        )
    return {run: state for run, state in states.items() if tasks.get(run, task) == task}


def planned_tasks(sweeps: list[Manifest]) -> dict[str, str]:
    """Returns the task of each run for which a manifest names one."""
    planned = ((run, sweep.fixed | settings) for sweep in sweeps for run, settings in sweep.settings.items())
    return {run: settings["task"] for run, settings in planned if "task" in settings}


def named_sweeps(sweeps: list[Manifest], name: str) -> list[Manifest]:
    """Returns the sweeps with this name, or whose id starts with it. Raises UserError if there is none."""
    stored = name.replace("/", "_")
    if found := [sweep for sweep in sweeps if name and (sweep.name == stored or sweep.id.startswith(name))]:
        return found
    latest = ", ".join(f"{sweep.id} ({sweep.name})" for sweep in sweeps[:-6:-1])
    raise UserError(
        f"there is no sweep {name}. " + (f"The latest: {latest}." if latest else "There is none.")
    )


def read_record(folder: RunFolder, with_predictions: bool = True) -> RunRecord:
    """Reads a finished run. Raises UserError if its result.json or config.yaml is damaged."""
    result = folder.result()
    try:
        reported = _Reported.model_validate(result)
        assert result is not None
        dev_score(result)
        shlex.split(reported.command)
        if reported.teacher:
            dev_score(result | {"metrics": reported.teacher_metrics})
    except (ValueError, KeyError, TypeError) as error:
        raise UserError("its result.json is not whole.") from error
    try:
        config = _flat_config(yaml.load(folder.config.read_bytes(), _LOADER), result)
    except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"its config.yaml cannot be read ({first_line(error)}).") from error
    is_read = with_predictions and not folder.has_changed(folder.predictions("dev"), result)
    return RunRecord(folder, result, config, is_collapsed(folder) if is_read else None)


def chosen_on(choices: Mapping[str, str]) -> str:
    """Returns `RunRecord.choices` in words, such as `holdout: settings, weights`."""
    splits = dict.fromkeys(choices.values())
    return "; ".join(
        f"{split}: {', '.join(key for key in choices if choices[key] == split)}" for split in splits
    )


def shown(value: Any) -> str:
    """Returns a config value as text, the same for 1 and 1.0."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list | tuple):
        return f"[{','.join(map(shown, value))}]"
    return str(value) if type(value) is int else json.dumps(value, separators=(",", ":"), default=str)


def _flat_config(config: Mapping[str, Any], result: Result) -> FlatConfig:
    """Returns the settings and digests that determine a run's result, but for its seed."""
    is_student = result["role"] == "student"
    kept = {key: value for key, value in config.items() if key not in _OF_NO_BEARING}
    kept["task"] = {key: config["task"][key] for key in _TASK_KEYS if config["task"].get(key)}
    kept["teacher"] = {key: value for key, value in config["teacher"].items() if key != "force"}
    if is_student:
        kept["method"] = {
            key: value for key, value in config["method"].items() if key not in ("meaning", "grid")
        }
    idle = {"augmentation": not config.get("augment"), "teacher": is_student and "teacher" not in result}
    flat = flatten({key: value for key, value in kept.items() if value != {} and not idle.get(key)})
    flat = (_OLD_BEHAVIOUR if is_student else {}) | flat
    flat = {key: value for key, value in flat.items() if key not in _UNLESS_SET or value != _UNLESS_SET[key]}
    return {key: shown(value) for key, value in flat.items()} | {
        "hardware.precision": shown(result["hardware"].get("precision")),
        "teacher weights": result.get("teacher", {}).get("weights_digest", "")[:8],
        "code": digest_values(result["term_sources"])[:8],
    }


def is_collapsed(folder: RunFolder) -> bool | None:
    """Whether the run gives every dev row one answer. None if its predictions cannot be read."""
    try:
        with parquet.ParquetFile(folder.predictions("dev")) as file:
            answers = file.read(["prediction"], use_threads=False)["prediction"]
    except (OSError, KeyError, ValueError, pa.ArrowException):
        return None
    return len(answers) > 1 and gives_one_answer(answers)
