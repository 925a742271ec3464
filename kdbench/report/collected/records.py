"""All that a report needs of one run, as the text of one cell."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import pyarrow as pa

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.report.results.records import REPORTED_KEYS, FlatConfig, RunRecord
from kdbench.report.results.sweep_index import SweepMembership
from kdbench.report.sections.published import reproduced_score
from kdbench.runs.manifest import Manifest, Pick, Stage
from kdbench.runs.store import Result
from kdbench.schema import Schema
from kdbench.tasks.kinds.packed_answers import packed

_FORMAT = 1
_STAGES = ("teacher", "trial", "student")


class Membership(Schema):
    """A run's role and settings in one sweep, as a record stores them."""

    id: str
    name: str
    role: Literal["teacher", "trial", "student"]
    settings: dict[str, Any]
    axes: list[str]
    picked: list[str]  # the keys that its searches chose
    trial: str | None  # any one run of its searches


class Record(Schema):
    """A finished run. A spreadsheet leaves this cell alone, where it rounds scores and ids."""

    result: dict[str, Any]  # of result.json, what a report reads
    facts: FlatConfig
    sweeps: list[Membership]  # the latest first
    is_collapsed: bool | None
    answers: str | None
    # What the row's `score` shows: the score that a paper prints, or else the primary metric on dev.
    split: str
    metric: str
    published: float | None

    @classmethod
    def from_run_record(
        cls, run: RunRecord, memberships: list[SweepMembership], commit: str | None = None
    ) -> "Record":
        """Builds the record of a finished run. `commit` stands in where the run recorded none."""
        published, answers = reproduced_score(run, memberships), None
        if run.is_collapsed is not None:
            with suppress(OSError, KeyError, ValueError, pa.ArrowException):
                answers = packed(run.dev_answers())
        return cls(
            result=_portable(run.result) | {"commit": run.result.get("versions", {}).get("commit") or commit},
            facts=run.config,
            sweeps=list(map(_membership, memberships)),
            is_collapsed=run.is_collapsed,
            answers=answers,
            split=published.split if published else "dev",
            metric=published.metric if published else run.result["primary_metric"],
            published=round(published.value, 6) if published else None,
        )

    @classmethod
    def from_text(cls, text: str, location: str) -> "Record":
        """Parses a `record` cell. `location` names the file and the line, for messages."""
        try:
            content = dict(json.loads(text))
            if content.pop("format") != _FORMAT:
                raise UserError(f"{location} was written by a newer kdbench. Upgrade kdbench.")
            if content.pop("checksum") != _checksum(content):
                raise ValueError("it has changed")
            return cls.model_validate(content)
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(
                f"{location}: its record is missing, cut or edited. "
                "Delete the row, and collect the run again."
            ) from error

    def as_text(self) -> str:
        content = self.model_dump(mode="json")
        whole = {"format": _FORMAT, **content, "checksum": _checksum(content)}
        return json.dumps(whole, separators=(",", ":"))

    @property
    def id(self) -> str:
        return str(self.result["id"])

    @property
    def run_record(self) -> RunRecord:
        return RunRecord(None, self.result, self.facts, self.is_collapsed, self.answers)


def is_same_training(first: Result, second: Result) -> bool:
    """Whether two results have the same weights and scores.

    One id may have been trained twice, and another machine rounds otherwise.
    """
    return all(first[key] == second[key] for key in ("weights_digest", "metrics"))


def manifests_of(records: Iterable[Record]) -> list[Manifest]:
    """Rebuilds the records' sweeps, the oldest first, as far as a report reads them."""
    members: dict[str, dict[str, Membership]] = {}  # by sweep and run
    for record in sorted(records, key=lambda record: record.result["finished"]):
        for membership in reversed(record.sweeps):
            members.setdefault(membership.id, {}).setdefault(record.id, membership)
    return list(map(_manifest, members.values()))


def _manifest(members: dict[str, Membership]) -> Manifest:
    first = next(iter(members.values()))
    teachers, trials, finals = (
        [run for run, membership in members.items() if membership.role == role] for role in _STAGES
    )
    trials = trials or [membership.trial for membership in members.values() if membership.trial][:1]
    picked = dict.fromkeys(key for membership in members.values() for key in membership.picked)
    pick = Pick(group={}, tried=0, finished=0, settings=picked, runs=[], score=None)
    return Manifest(
        id=first.id,
        name=first.name.replace("/", "_"),
        command="",
        axes={key: [] for membership in members.values() for key in membership.axes},
        stages=[
            Stage(name="teachers", role="teacher", runs=teachers),
            Stage(name="search", role="student", runs=trials, is_search=True, picks=[pick]),
            Stage(name="final", role="student", runs=finals),
        ],
        settings={run: membership.settings for run, membership in members.items()},
    )


def _membership(membership: SweepMembership) -> Membership:
    sweep = membership.sweep
    picks = (pick for stage in sweep.stages for pick in stage.picks)
    return Membership(
        id=sweep.id,
        name=membership.sweep_name,
        role="trial" if membership.is_trial else "student" if membership.is_result else "teacher",
        settings=membership.settings,
        axes=list(sweep.axes),
        picked=list(dict.fromkeys(key for pick in picks for key in pick.settings or ())),
        trial=membership.first_trial,
    )


def _portable(result: Result) -> Result:
    """Returns what a report reads of a result, without the machine's name and folders."""

    def subset(whole: dict[str, Any], *keys: str) -> dict[str, Any]:
        return {key: whole[key] for key in keys if key in whole}

    kept = subset(result, *REPORTED_KEYS, "seedless_id", "term_sources", "versions")
    kept |= subset(result, "asked_shares", "measured_weights", "gradient_shares", "steered")
    words = shlex.split(result["command"])
    kept["command"] = shlex.join(word for word in words if not word.startswith(("output_dir=", "data_dir=")))
    kept["hardware"] = subset(result["hardware"], "device", "precision", "threads")
    kept["data"] = subset(result["data"], "max_train", "max_eval")
    kept["data"]["task"] = subset(result["data"].get("task", {}), "name", "span", "official_rows")
    if "teacher" in result:
        kept["teacher"] = {key: value for key, value in result["teacher"].items() if key != "folder"}
    return kept


def _checksum(content: dict[str, Any]) -> str:
    return digest_values(content)[:8]
