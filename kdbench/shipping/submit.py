"""GLUE's submission: one file of test predictions for each task, in a zip."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from kdbench.console import log, progress_bar
from kdbench.errors import UnavailableError, UserError
from kdbench.files import atomic
from kdbench.models.sources import weight_files
from kdbench.runs.completeness import marked_score
from kdbench.runs.store import Result, RunFolder, Store, dev_score
from kdbench.shipping.finished import FinishedRun
from kdbench.tasks.config import DataSpec
from kdbench.tasks.data import load_split
from kdbench.tasks.split import Split

# Each file's task and split.
FILES = {
    "CoLA": ("glue/cola", "test"),
    "SST-2": ("glue/sst2", "test"),
    "MRPC": ("glue/mrpc", "test"),
    "STS-B": ("glue/stsb", "test"),
    "QQP": ("glue/qqp", "test"),
    "MNLI-m": ("glue/mnli", "test"),
    "MNLI-mm": ("glue/mnli", "test_mismatched"),
    "QNLI": ("glue/qnli", "test"),
    "RTE": ("glue/rte", "test"),
    "WNLI": ("glue/wnli", "test"),
    "AX": ("glue/mnli", "test"),
}
_TASKS = {task for task, _ in FILES.values()}
_DIAGNOSTIC_ROWS = 1104
# Papers leave WNLI out, since few models beat its majority class, but GLUE's server wants its file.
_WNLI_ROWS, _WNLI_MAJORITY = 146, "0"


def best_runs(store: Store, method: str | None) -> list[tuple[RunFolder, Result]]:
    """Returns each GLUE task's best student on dev, among those that were scored on the most rows."""
    best: dict[str, tuple[tuple[int, float], RunFolder, Result]] = {}
    for folder in store.runs():
        result = folder.result()
        if not result or result["role"] != "student" or method not in (None, result["method"]):
            continue
        merit = (result["rows"]["dev"], dev_score(result))
        task = result["task"]
        if task in _TASKS and (task not in best or merit > best[task][0]) and weight_files(folder.model):
            best[task] = (merit, folder, result)
    if not best:
        which = f"{method} student" if method else "student"
        raise UserError(
            f"{store.root} has no finished {which} on a GLUE task. Train one, or set --output-dir."
        )
    return [(folder, result) for _, folder, result in best.values()]


def write_submission(runs: Iterable[FinishedRun], path: Path) -> None:
    """Writes the zip of the runs' test predictions. There may be one run for each task."""
    by_task: dict[str, FinishedRun] = {}
    for run in runs:
        if run.task.name not in _TASKS:
            raise UserError(
                f"run {run.result['id']} is on {run.task.name}, which is no GLUE task. Leave it out."
            )
        if by_task.setdefault(run.task.name, run).result["id"] != run.result["id"]:
            raise UserError(f"two of the runs are on {run.task.name}. Name one run for each task.")
    tests = dict(_test_splits(by_task))
    if not tests:
        raise UserError("none of the runs' test splits can be had, so nothing was written.")
    try:
        written = _write_zip(tests, by_task, path)
    except OSError as error:
        raise UserError(f"--out: cannot write {path} ({error.strerror}). Name another file.") from error
    log.info(f"Wrote {path}")
    if missing := [name for name in FILES if name not in written]:
        log.warning(f"the zip lacks {', '.join(missing)}. GLUE's server wants all {len(FILES)} files.")


def _write_zip(tests: dict[str, Split], by_task: dict[str, FinishedRun], path: Path) -> set[str]:
    """Writes the zip, and returns the names of its files, as in `FILES`."""
    with atomic(path) as temporary, ZipFile(temporary, "w", ZIP_DEFLATED) as archive:
        for name, split in tests.items():
            run = by_task[FILES[name][0]]
            archive.writestr(f"{name}.tsv", _table(_formatted_predictions(run, split, name)))
            log.info(
                f"{name}.tsv: {len(split):,} rows from run {run.result['id']} "
                f"({run.result['method']}, {marked_score(run.result)})"
            )
        if "glue/wnli" not in by_task:
            archive.writestr("WNLI.tsv", _table([_WNLI_MAJORITY] * _WNLI_ROWS))
            log.info(
                f"WNLI.tsv: {_WNLI_ROWS} rows of the training set's majority class, {_WNLI_MAJORITY}, "
                "since no run is on glue/wnli. Its score is no model's"
            )
        return {name.removesuffix(".tsv") for name in archive.namelist()}


def _table(predictions: Iterable[str]) -> str:
    return "".join(
        ["index\tprediction\n", *(f"{index}\t{value}\n" for index, value in enumerate(predictions))]
    )


def _test_splits(by_task: dict[str, FinishedRun]) -> Iterator[tuple[str, Split]]:
    for name, (task, split_name) in FILES.items():
        if (run := by_task.get(task)) is None:
            continue
        spec = run.data.model_copy(update={"max_eval": None})
        spec = _diagnostic(spec) if name == "AX" else spec
        try:
            split = load_split(spec, split_name, run.store.cache)
        except UnavailableError as error:
            log.warning(
                f"{name}.tsv is left out: {str(error).split('. ')[0]}. Set --data-dir to a folder with it."
            )
            continue
        if not split.complete:
            official = spec.task.official_rows[split_name]
            log.warning(f"{name}'s test split has {len(split):,} rows here, but GLUE's has {official:,}.")
        yield name, split


def _diagnostic(mnli: DataSpec) -> DataSpec:
    """Returns the spec of GLUE's diagnostic set, which an MNLI model predicts."""
    task = mnli.task
    assert task.files is not None
    assert task.hub is not None
    changes = {
        "files": task.files.model_copy(
            update={"folder": "glue/diagnostic", "splits": {"test": "diagnostic.tsv"}}
        ),
        "hub": task.hub.model_copy(update={"config": "ax", "splits": {"test": "test"}}),
        "official_rows": {"test": _DIAGNOSTIC_ROWS},
    }
    return mnli.model_copy(update={"task": task.model_copy(update=changes)})


def _formatted_predictions(run: FinishedRun, split: Split, name: str) -> Iterator[str]:
    """Yields each row's prediction, as the task's files spell its labels."""
    spellings = (run.task.files and run.task.files.spellings) or run.task.labels
    with progress_bar(name, len(split), unit="row") as bar:
        for batch in split.batches("texts"):
            predictions = run.predict_texts(batch["texts"])[0]["prediction"]
            if spellings:
                yield from (spellings[index] for index in predictions)
            else:
                yield from (f"{score:.3f}" for score in np.clip(predictions, 0, 5) + 0)  # + 0: never -0.000
            bar.update(len(predictions))
