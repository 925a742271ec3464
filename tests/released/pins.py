"""The ids and digests that format1.json pins, worked out by whichever kdbench is imported.

Everything here runs in the archive's folder.
"""

from pathlib import Path
from unittest.mock import patch

from kdbench.models.sources import ModelSource
from kdbench.terms.catalog import BUILT_IN, ComponentSpec
from kdbench.training.steps import catalog as steps

try:
    from kdbench.sweep.compose.composer import ConfigComposer
    from kdbench.sweep.planning import inputs
    from kdbench.sweep.planning.plan import plan
except ImportError:  # the first release, with which make_store.py works the pins out
    from kdbench.sweep.library import Library as ConfigComposer
    from kdbench.sweep.plan import plan

    from kdbench.sweep import inputs

SETTINGS = [
    "task=glue/stsb",
    "task=glue/mnli",
    "task=imdb",
    "task=squad",
    "task=squad_v2 task.span.stride=64",
    "task=demo max_train=100 max_eval=50",
    "task=table task.train=reviews.csv",
    "task=table task.train=reviews.csv task.unlabeled=texts.csv",
    "max_train=20 task.unlabeled=rest",
    "teacher=ready teacher.checkpoint=ready",
    "student=from_teacher",
    "student.first_token=mean",
    "student.layers=[2,5] select=best",
    "augment=true",
    "keep=best",
    "hardware.precision=bf16",
    "method=ckd padding=include relation=cosine_kl train.warmup=0.1 teacher.lr=3e-5",
]
TASKS = {"squad": "squad", "standalone": "imdb", "distances": "glue/rte", "srrl": "glue/rte"}


def planned(composer, *overrides):
    """A name stands for a hub commit, since the bytes of tiny models depend on the libraries' versions."""

    def pin(checkpoint, *_):
        folder = Path("ready" if checkpoint == "ready" else "hub").resolve()
        return ModelSource(checkpoint=checkpoint, folder=folder, version=checkpoint, on_hub=True)

    with patch.object(inputs, "pin", pin):
        return plan(["output_dir=plans", "data_dir=data", *overrides], composer)


def of_methods(composer):
    return {run.spec.method: run.spec.id for run in planned(composer, "method=glob(*)").students}


def of_settings(composer, settings):
    (run,) = planned(composer, *settings.split()).students
    return [run.spec.id, run.spec.seedless_id, run.spec.keep_group]


def planned_sweep(composer, name, *overrides):
    task = next((task for word, task in TASKS.items() if word in name), "glue/sst2")
    tasks = [] if name == "demo" else [f"task={task}"]
    return planned(composer, f"sweep={name}", "budget=2", *tasks, *overrides)


def of_sweep(composer, name, *overrides):
    """The sweep's id, which covers all of its runs' ids, and its last run's."""
    sweep = planned_sweep(composer, name, *overrides)
    return [sweep.id, sweep.runs[-1].spec.id]


def of_components():
    targets = BUILT_IN | steps.BUILT_IN
    return {name: ComponentSpec(target=own, options={}).source_digest() for name, own in targets.items()}


def every_pin():
    composer = ConfigComposer.open()
    return {
        "methods": of_methods(composer),
        "settings": {settings: of_settings(composer, settings) for settings in SETTINGS},
        "sweeps": {name: of_sweep(composer, name) for name in composer.options("sweep")},
        "digests": of_components(),
    }
