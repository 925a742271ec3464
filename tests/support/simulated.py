"""Stores of made-up runs, in the files that real ones leave.

python -m tests.support.simulated DIR   writes 10,000 runs, to time `kdbench report DIR`
"""

import json
import shlex
import sys
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from pyarrow import parquet
from scipy import stats

from kdbench.digests import digest_values
from kdbench.files import CONF
from kdbench.runs.manifest import Manifest, Stage
from kdbench.runs.store import Store

DEV_ROWS = {"cola": 1043, "sst2": 872, "mrpc": 408, "stsb": 1500, "qqp": 40430, "mnli": 9815, "qnli": 5463}
DEV_ROWS |= {"rte": 277, "wnli": 71}


@cache
def _base_config():
    base = yaml.safe_load((CONF / "config.yaml").read_text())
    config = {key: value for key, value in base.items() if key not in ("defaults", "hydra")}
    config["teacher"] |= {"checkpoint": "google-bert/bert-base-uncased"}
    config["student"] |= {"checkpoint": "google-bert/bert-base-uncased", "layers": 6}
    return config


@cache
def dev_set(task, rows):
    """Labels, and how hard each example is for every model."""
    generator = np.random.default_rng(len(task))
    labels = (
        generator.integers(26, size=rows) / 5 if task.endswith("stsb") else generator.integers(2, size=rows)
    )
    return labels, generator.normal(size=rows)


def predict(task, rows, skill, generator):
    """A seed shifts the skill, and errs on examples of its own."""
    labels, difficulty = dev_set(task, rows)
    skill += 0.04 * generator.normal()
    if task.endswith("stsb"):
        return (labels + (difficulty + generator.normal(size=rows)) / (1 + skill)).astype(np.float32)
    return np.where(skill > 0.8 * difficulty + 0.6 * generator.normal(size=rows), labels, 1 - labels)


@dataclass
class Simulated:
    root: Path
    rows: int | None = 400  # None: as many as GLUE has
    generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    settings: dict = field(default_factory=dict)

    def run(self, method="kd", task="glue/sst2", seed=1, skill=0.8, predictions=None, changes=None, **knobs):
        """`changes` go into result.json, and `knobs` into the config."""
        rows = self.rows or DEV_ROWS[task.removeprefix("glue/")]
        labels = dev_set(task, rows)[0]
        predictions = predict(task, rows, skill, self.generator) if predictions is None else predictions
        if task.endswith("stsb"):
            metrics = {"spearman": float(stats.spearmanr(labels, predictions).statistic)}
        else:
            metrics = {"accuracy": float(np.mean(labels == predictions))}
        run = digest_values(method, task, seed, knobs, changes)[:16]
        self.settings[run] = {"method": method, "task": task, **knobs, "seed": seed}
        terms = ["task"] if method == "finetune" else ["task", "soft"]
        result = {
            "format": 1,
            "id": run,
            "role": "student",
            "method": method,
            "task": task,
            "seed": seed,
            "command": shlex.join(
                ["kdbench", "run", *(f"{key}={own}" for key, own in self.settings[run].items())]
            ),
            "primary_metric": next(iter(metrics)),
            "metrics": {"dev": metrics},
            "model": {"checkpoint": "google-bert/bert-base-uncased", "layers": 6},
            "parameters": 66_956_546,
            "weights_digest": run,
            "max_length": 128,
            "rows": {"train": 1000, "dev": rows},
            "complete": {"train": True, "dev": True},
            "data": {"task": {"name": task}, "max_train": knobs.get("max_train")},
            "data_digest": digest_values(task, knobs.get("max_train")),
            "term_sources": dict.fromkeys(terms, "0"),
            "hardware": {"device": "cpu", "precision": "fp32"},
            "wandb": {"group": "simulated"},
            "train_seconds": 60,
            "finished": "2026-01-01T00:00:00+00:00",
        }
        if method != "finetune":
            teacher = {
                "run": None,
                "layers": 12,
                "parameters": 109_483_778,
                "weights_digest": digest_values(task),
            }
            result |= {
                "teacher": result["model"] | teacher,
                "teacher_metrics": {"dev": dict.fromkeys(metrics, 0.9)},
            }
        config = _base_config() | {"method": {"name": method}, "seed": seed, **knobs}
        config["terms"] = {name: {"weight": 1} for name in terms}
        self._write(run, result | (changes or {}), config, {"label": labels, "prediction": predictions})
        return run

    def _write(self, run, result, config, answers):
        folder = self.root / "runs" / run
        (folder / "predictions").mkdir(parents=True)
        parquet.write_table(pa.table(answers), folder / "predictions" / "dev.parquet")
        (folder / "config.yaml").write_text(
            yaml.dump(config, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
        )
        curve = [
            {"epoch": step / 4, **{f"terms/{name}": 1 / step for name in config["terms"]}}
            for step in range(1, 13)
        ]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in curve))
        (folder / "result.json").write_text(json.dumps(result))

    def seeds(self, count=3, **settings):
        return [self.run(seed=seed, **settings) for seed in range(1, count + 1)]

    def planned(self, run, **settings):
        """A run of the sweep that has no result."""
        self.settings[run] = settings
        return self.root / "runs" / run

    def sweep(self, name="simulated", trials=()):
        """Makes the runs since the last call a sweep."""
        settings, self.settings = self.settings, {}
        keys = dict.fromkeys(key for own in settings.values() for key in own)
        values = {key: [own[key] for own in settings.values() if key in own] for key in keys}
        axes = {key: list(dict.fromkeys(own)) for key, own in values.items() if len(set(own)) > 1}
        stages = [
            Stage(name="search", role="student", runs=list(trials), is_search=True),
            Stage(name="final", role="student", runs=[run for run in settings if run not in trials]),
        ]
        identity = digest_values(list(settings))[:16]
        manifest = Manifest(
            id=identity, name=name, command="kdbench run", axes=axes, stages=stages, settings=settings
        )
        manifest.save(Store(self.root))
        return manifest


if __name__ == "__main__":
    store = Simulated(Path(sys.argv[1]), rows=None)
    methods, tasks = ("finetune", "kd", "mse", "ckd", "fsd"), [task for task in DEV_ROWS if task != "wnli"]
    rates, weights = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4), (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10)
    for (rank, method), task, lr, beta in product(enumerate(methods), tasks, rates, weights):
        skill = 0.9 + 0.05 * rank - 0.3 * np.log10(lr / 5e-5) ** 2 - 0.05 * np.log10(beta) ** 2
        store.seeds(5, method=method, task=f"glue/{task}", skill=skill, lr=lr, beta=beta)
    store.sweep()
