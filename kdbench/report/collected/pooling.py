"""Joins files of runs, and perhaps a store, into one set of runs for a report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kdbench.errors import UserError
from kdbench.report.collected.file import read_runs
from kdbench.report.collected.records import Record, is_same_training, manifests_of
from kdbench.report.results.records import StoredRuns, named_sweeps


def pooled(stored: StoredRuns | None, files: Sequence[Path], encoding: str = "utf-8") -> StoredRuns:
    """A run counts once: the store's, or else that of the first row with its id."""
    stored = stored or StoredRuns(None, [])
    entries, problems = dict(stored.entries), list(stored.problems)
    records: list[Record] = []
    for path in files:
        for record in read_runs(path, encoding).records:
            if record.id not in entries:
                entries[record.id] = record.entry
                records.append(record)
            elif not is_same_training(entries[record.id].result, record.result):
                counted = "the store's" if record.id in stored.entries else "the first row"
                problems.append(
                    f"run {record.id} was trained twice, to different weights. Only {counted} counts, with "
                    f"{100 * entries[record.id].score:.2f} on dev, and not that of {path.name}, with "
                    f"{100 * record.entry.score:.2f}."
                )
    if not entries and not stored.absent:
        raise UserError(f"there is no run in {', '.join(map(str, files))}. kdbench collect adds them.")
    absent = {run: state for run, state in stored.absent.items() if run not in entries}
    return StoredRuns(stored.store, [*manifests_of(records), *stored.sweeps], entries, absent, problems)


def narrowed(reading: StoredRuns, only: Sequence[str] = (), task: str | None = None) -> StoredRuns:
    """To the sweeps that `only` names, and to a task. An absent run whose task is not known stays."""
    sweeps, wanted = reading.sweeps, {*reading.entries, *reading.absent}
    if only:
        named = {sweep.id for name in only for sweep in named_sweeps(sweeps, name)}
        sweeps = [sweep for sweep in sweeps if sweep.id in named]
        wanted &= {run for sweep in sweeps for stage in sweep.stages for run in stage.runs}
    if task is not None:
        planned = ((run, sweep.fixed | own) for sweep in sweeps for run, own in sweep.settings.items())
        tasks = {run: own["task"] for run, own in planned if "task" in own}
        tasks |= {run: entry.result["task"] for run, entry in reading.entries.items() if run in wanted}
        if task not in tasks.values():
            known = ", ".join(sorted({*tasks.values()}))
            raise UserError(f"there is no run on the task {task}. There are: {known}.")
        wanted = {run for run in wanted if tasks.get(run, task) == task}
    return replace(
        reading,
        sweeps=sweeps,
        entries={run: entry for run, entry in reading.entries.items() if run in wanted},
        absent={run: state for run, state in reading.absent.items() if run in wanted},
    )
