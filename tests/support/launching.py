"""Real launches, in this process or in a new one, and readers of what they store."""

import copy
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from pyarrow import parquet
from safetensors.torch import load_file

from kdbench.cli import main
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.planning.plan import plan
from tests.support.pasting import assert_pasteable

ROOT = Path(__file__).parents[2]


class _SharedComposer(ConfigComposer):
    """Hydra takes longer to compose a config than a tiny run takes to train."""

    @cache  # noqa: B019  (there is one, for the whole process)
    def _composed_once(self, overrides):
        return super().compose(overrides)

    def compose(self, overrides):
        return copy.deepcopy(self._composed_once(tuple(overrides)))


_open_composer = ConfigComposer.open.__func__


@cache
def shipped_library():
    """No test changes the shipped files, so a process composes each choice of them once."""
    return _open_composer(_SharedComposer)


def open_composer(config_dir=None, config_name="config"):
    """Stands in for `ConfigComposer.open`."""
    is_shipped = (config_dir, config_name) == (None, "config")
    return shipped_library() if is_shipped else _open_composer(ConfigComposer, config_dir, config_name)


@dataclass
class Finished:
    status: int
    out: str
    err: str


@dataclass
class Run:
    folder: Path

    @property
    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    @property
    def curve(self):
        return [json.loads(line) for line in (self.folder / "metrics.jsonl").read_text().splitlines()]

    @property
    def weights(self):
        return load_file(self.folder / "model" / "model.safetensors")

    def predictions(self, split="dev"):
        return parquet.read_table(self.folder / "predictions" / f"{split}.parquet").to_pydict()

    def values(self, key):
        return [record[key] for record in self.curve if key in record]


@dataclass
class Bench:
    """kdbench with tiny models, toy data and a store of its own. Later overrides win."""

    output_dir: Path
    defaults: list[str]
    capture: object

    def elsewhere(self, name):
        return Bench(self.output_dir.with_name(name), self.defaults, self.capture)

    def arguments(self, *overrides):
        return [f"output_dir={self.output_dir}", *self.defaults, *map(str, overrides)]

    def attempt(self, *overrides):
        return self.call("run", *self.arguments(*overrides))

    def call(self, *words):
        """Any kdbench command."""
        self.capture.readouterr()
        status = main(list(map(str, words)))
        finished = Finished(status, *self.capture.readouterr())
        assert_pasteable(finished.out + finished.err)
        return finished

    def launch(self, *overrides):
        finished = self.attempt(*overrides)
        assert finished.status == 0, finished.err
        return finished

    def train(self, *overrides):
        """Launches one student, and gives its run."""
        before = {run.folder for run in self.students()}
        self.launch(*overrides)
        (run,) = (run for run in self.students() if run.folder not in before)
        return run

    def refusal(self, *overrides):
        """The message, which must be short and come before any training."""
        finished = self.attempt(*overrides)
        assert finished.status == 2, finished
        assert "Traceback" not in finished.err
        assert len(finished.err.splitlines()) <= 5
        assert not (self.output_dir / "runs").exists()
        return finished.err

    def plan(self, *overrides, config_dir=None):
        return plan(self.arguments(*overrides), open_composer(config_dir and str(config_dir)))

    def runs(self, role):
        runs = [Run(path.parent) for path in self.output_dir.glob("runs/*/result.json")]
        return sorted((run for run in runs if run.result["role"] == role), key=lambda r: r.result["finished"])

    def students(self):
        return self.runs("student")

    def teachers(self):
        return self.runs("teacher")


def same_weights(first, second):
    ours, theirs = first.weights, second.weights
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def until(condition, seconds=120):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def processes_with(variable):
    """The living processes whose environment has that entry, such as all that a launch has started."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [int(path.parent.name)] if variable.encode() in path.read_bytes() else []
    return found


def outcomes(bench):
    """All that must not depend on how the runs were carried out."""
    runs = (*bench.teachers(), *bench.students())
    return {
        run.result["id"]: (run.result["weights_digest"], run.result["metrics"], run.curve) for run in runs
    }
