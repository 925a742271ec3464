"""Joins files of runs, and perhaps a store, into one set of runs for a report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kdbench.errors import UserError
from kdbench.report.collected.file import read_runs
from kdbench.report.collected.records import Record, is_same_training, manifests_of
from kdbench.report.results.records import StoredRuns, named_sweeps, planned_tasks


def pooled(stored: StoredRuns | None, files: Sequence[Path], encoding: str = "utf-8") -> StoredRuns:
    """Returns the runs of the store and the files together.

    A run counts once: the store's, or else that of the first row with its id.
    """
    stored = stored or StoredRuns(None, [])
    by_id, problems = dict(stored.entries), list(stored.problems)
    records: list[Record] = []
    for path in files:
        for record in read_runs(path, encoding).records:
            if record.id not in by_id:
                by_id[record.id] = record.run_record
                records.append(record)
            elif not is_same_training(by_id[record.id].result, record.result):
                counted = "the store's" if record.id in stored.entries else "the first row"
                problems.append(
                    f"run {record.id} was trained twice, to different weights. Only {counted} counts, with "
                    f"{100 * by_id[record.id].score:.2f} on dev, and not that of {path.name}, with "
                    f"{100 * record.run_record.score:.2f}."
                )
    if not by_id and not stored.absent:
        raise UserError(f"there is no run in {', '.join(map(str, files))}. kdbench collect adds them.")
    absent = {run: state for run, state in stored.absent.items() if run not in by_id}
    return StoredRuns(stored.store, [*manifests_of(records), *stored.sweeps], by_id, absent, problems)


def narrowed(stored: StoredRuns, only: Sequence[str] = (), task: str | None = None) -> StoredRuns:
    """Returns the runs of the sweeps that `only` names, and of a task.

    An absent run whose task is not known stays.
    """
    sweeps, wanted = stored.sweeps, {*stored.entries, *stored.absent}
    if only:
        named = {sweep.id for name in only for sweep in named_sweeps(sweeps, name)}
        sweeps = [sweep for sweep in sweeps if sweep.id in named]
        wanted &= {run for sweep in sweeps for stage in sweep.stages for run in stage.runs}
    if task is not None:
        tasks = planned_tasks(sweeps)
        tasks |= {run: record.result["task"] for run, record in stored.entries.items() if run in wanted}
        if task not in tasks.values():
            known = ", ".join(sorted({*tasks.values()}))
            raise UserError(f"there is no run on the task {task}. There are: {known}.")
        wanted = {run for run in wanted if tasks.get(run, task) == task}
    return replace(
        stored,
        sweeps=sweeps,
        entries={run: record for run, record in stored.entries.items() if run in wanted},
        absent={run: state for run, state in stored.absent.items() if run in wanted},
    )
