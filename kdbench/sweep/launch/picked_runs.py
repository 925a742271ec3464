"""The runs that later stages name as `pick:STAGE`: which they are, and that their weights are there."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from kdbench.console import log
from kdbench.runs.manifest import Pick
from kdbench.runs.selection import selected_by
from kdbench.runs.store import Store
from kdbench.sweep.planning.plan import Stage
from kdbench.sweep.planning.reuse import PlannedRun
from kdbench.sweep.planning.run_models import why_unusable
from kdbench.sweep.search.searches import Search
from kdbench.training.spec import RunSpec


def picked_runs(stage: Stage, records: Sequence[Pick], store: Store) -> Iterator[tuple[Search, PlannedRun]]:
    """Yields the best run of each search that a later stage names. Of several seeds, it is the best one."""
    judged = {run.spec.id: run for run in stage.judged}
    searches = [search for search, members in stage.members.items() if members]
    for search, record in zip(searches, records, strict=True):
        results = [result for run in record.runs if (result := store.run(run).result())]
        if search in stage.spec.named and results:
            yield search, judged[max(results, key=selected_by)["id"]]


def restorations(stage: Stage, picked: Iterable[PlannedRun]) -> tuple[list[RunSpec], list[RunSpec]]:
    """Returns the two waves that give the picked runs their models back: teachers, and then those runs."""
    lost = _without_a_model(picked)
    needed = {run.teacher_id for run in lost}
    teachers = _without_a_model(run for run in stage.teachers if run.spec.id in needed)
    return [stage.placed(run) for run in teachers], [stage.placed(run) for run in lost]


def _without_a_model(runs: Iterable[PlannedRun]) -> list[PlannedRun]:
    """Returns those whose model cannot be used, each once, and marked to be trained again and kept."""
    lost = []
    for run in {run.spec.id: run for run in runs}.values():
        result = run.spec.folder.result()
        if fault := why_unusable(run.spec.folder.model, result) if result else "has no result":
            log.info(f"\nRun {run.spec.id} {fault}, and is trained again, since a later stage builds on it.")
            spec = run.spec.with_context(keep="all", replaces=result and result["finished"])
            lost.append(replace(run, spec=spec))
    return lost
