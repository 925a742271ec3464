"""W&B workspaces for one sweep."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces
from wandb_workspaces.workspaces.errors import SpecVersionError, UnsupportedViewError

from kdbench.console import log
from kdbench.errors import first_line
from kdbench.files import write_json
from kdbench.report.results.comparison import grouped
from kdbench.report.results.records import RunRecord, StoredRuns
from kdbench.runs.manifest import Manifest
from kdbench.runs.tracking import group_name, plain_key


@dataclass(frozen=True)
class View:
    """One workspace: the results of a task, or its searches. A bar must not average over either."""

    sweep: Manifest
    task: str
    is_search: bool
    entries: list[RunRecord]

    @property
    def name(self) -> str:
        kind = " search" * self.is_search
        words = f"{group_name(self.sweep.name, self.sweep.id)} {self.task}{kind}"
        return words.encode("ascii", "replace").decode()  # W&B refuses emoji

    def workspace(self, entity: str, project: str) -> Any:
        results = [record.result for record in self.entries]
        # By id, since a run that an earlier sweep trained is in that sweep's group.
        stages = (stage for stage in self.sweep.stages if stage.role == "student")
        runs = {run for stage in stages if stage.is_search == self.is_search for run in stage.runs}
        runs = {run for run in runs if self.sweep.settings[run].get("task", self.task) == self.task}
        sources = (name for result in results for name in result["term_sources"])
        terms = dict.fromkeys(name for name in sources if name != "step" and "." not in name)
        score = f"dev/{results[0]['primary_metric']}"
        sections = {
            "Knobs": [_parallel_coordinates(self.sweep)],
            "Methods": list(_bars(score)),
            "Curves": [_curve(key) for key in (score, "train/loss", *(f"terms/{name}" for name in terms))],
        }
        shown = workspaces.Config("run_id").isin(sorted(runs | {record.id for record in self.entries}))
        return workspaces.Workspace(
            entity=entity,
            project=project,
            name=self.name,
            sections=[
                workspaces.Section(name=name, panels=contents, is_open=True)
                for name, contents in sections.items()
            ],
            settings=workspaces.WorkspaceSettings(x_axis="step"),
            runset_settings=workspaces.RunsetSettings(filters=workspaces.And(shown)),
        )


def views_of(sweep: Manifest, stored: StoredRuns) -> list[View]:
    """Returns a view for each task's results, and one for its searches."""
    results = set(sweep.final_runs)
    students = (record for record in stored.entries.values() if record.result["role"] == "student")
    kinds = grouped(students, lambda record: (record.result["task"], record.id not in results))
    return [View(sweep, *kind, records) for kind, records in kinds.items()]


def _parallel_coordinates(sweep: Manifest) -> Any:
    def spans_decades(values: list[Any]) -> bool:
        return all(type(value) in (int, float) for value in values) and 0 < 10 * min(values) <= max(values)

    knobs = [
        panels.ParallelCoordinatesPlotColumn(
            metric=panels.Config(plain_key(key)), display_name=key, log=spans_decades(values)
        )
        for key, values in sweep.axes.items()
        if key not in ("seed", "task")
    ]
    score = panels.ParallelCoordinatesPlotColumn(metric=panels.SummaryMetric("score"))
    return panels.ParallelCoordinatesPlot(title="Dev score over the swept keys", columns=[*knobs, score])


def _bars(score: str) -> Iterator[Any]:
    for key in (score, "train_seconds"):
        for grouping in ("method", "variant"):
            yield panels.BarPlot(
                title=f"{key} by {grouping}",
                metrics=[key],
                groupby=panels.Config(grouping),
                groupby_aggfunc="mean",
                groupby_rangefunc="stddev",
            )


def _curve(key: str) -> Any:
    return panels.LinePlot(
        title=key, x="epoch", y=[key], groupby=panels.Config("variant"), groupby_aggfunc="mean"
    )


def save(workspace: Any, record: Path) -> str:
    """Saves a workspace over the view that `record` notes for it, or as a new one. Returns its URL."""
    urls = _saved_urls(record)
    key = f"{workspace.entity}/{workspace.project}/{workspace.name}"
    if key in urls and (earlier := _fetch(urls[key])):
        earlier.sections, earlier.settings = workspace.sections, workspace.settings
        earlier.runset_settings = workspace.runset_settings
        workspace = earlier
    url = str(workspace.save().url)
    try:
        write_json(record, urls | {key: url})
    except OSError as error:
        log.warning(f"cannot write {record} ({error.strerror}), so the next call will save another copy.")
    return url


def _saved_urls(record: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(record.read_bytes()))
    return {}


def _fetch(url: str) -> Any:
    """Returns the saved view at `url`.

    None if it was deleted, is on another server, or was edited into what the library cannot read.
    """
    try:
        return workspaces.Workspace.from_url(url)
    except (ValueError, SpecVersionError, UnsupportedViewError) as error:
        log.info(f"{url} cannot be updated ({first_line(error)}), so this saves a new view.")
        return None


def specification(workspace: Any) -> Any:
    """Returns the JSON that saving the workspace would send."""
    return json.loads(workspace._to_model().spec.model_dump_json(by_alias=True, exclude_none=True))
