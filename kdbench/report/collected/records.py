"""All that a report needs of one run, as the text of one cell."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import pyarrow as pa

from kdbench.digests import digest_values
from kdbench.errors import UserError
from kdbench.report.results.answers import packed
from kdbench.report.results.records import REPORTED_KEYS, FlatConfig, RunRecord
from kdbench.report.results.sweep_index import SweepMembership
from kdbench.report.sections.published import reproduced_score
from kdbench.runs.manifest import Manifest, Pick, Stage
from kdbench.runs.store import Result
from kdbench.schema import Schema

_FORMAT = 1
_STAGES = ("teacher", "trial", "student")


class Membership(Schema):
    """A run's place in one sweep."""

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
    def from_entry(
        cls, entry: RunRecord, places: list[SweepMembership], commit: str | None = None
    ) -> "Record":
        """`commit` stands in where the run recorded none."""
        published, answers = reproduced_score(entry, places), None
        if entry.is_collapsed is not None:
            with suppress(OSError, KeyError, ValueError, pa.ArrowException):
                answers = packed(entry.dev_answers())
        return cls(
            result=_portable(entry.result)
            | {"commit": entry.result.get("versions", {}).get("commit") or commit},
            facts=entry.facts,
            sweeps=list(map(_membership, places)),
            is_collapsed=entry.is_collapsed,
            answers=answers,
            split=published.split if published else "dev",
            metric=published.metric if published else entry.result["primary_metric"],
            published=round(published.value, 6) if published else None,
        )

    @classmethod
    def from_text(cls, text: str, place: str) -> "Record":
        """`place` names the file and the line, for messages."""
        try:
            content = dict(json.loads(text))
            if content.pop("format") != _FORMAT:
                raise UserError(f"{place} was written by a newer kdbench. Upgrade kdbench.")
            if content.pop("checksum") != _checksum(content):
                raise ValueError("it has changed")
            return cls.model_validate(content)
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(
                f"{place}: its record is missing, cut or edited. Delete the row, and collect the run again."
            ) from error

    def as_text(self) -> str:
        content = self.model_dump(mode="json")
        whole = {"format": _FORMAT, **content, "checksum": _checksum(content)}
        return json.dumps(whole, separators=(",", ":"))

    @property
    def id(self) -> str:
        return str(self.result["id"])

    @property
    def entry(self) -> RunRecord:
        return RunRecord(None, self.result, self.facts, self.is_collapsed, self.answers)


def is_same_training(first: Result, second: Result) -> bool:
    """One id may have been trained twice, and another machine rounds otherwise."""
    return all(first[key] == second[key] for key in ("weights_digest", "metrics"))


def manifests_of(records: Iterable[Record]) -> list[Manifest]:
    """The records' sweeps, the oldest first, as far as a report reads them."""
    members: dict[str, dict[str, Membership]] = {}  # by sweep and run
    for record in sorted(records, key=lambda record: record.result["finished"]):
        for own in reversed(record.sweeps):
            members.setdefault(own.id, {}).setdefault(record.id, own)
    return list(map(_manifest, members.values()))


def _manifest(members: dict[str, Membership]) -> Manifest:
    first = next(iter(members.values()))
    teachers, trials, finals = ([run for run, own in members.items() if own.role == role] for role in _STAGES)
    trials = trials or [own.trial for own in members.values() if own.trial][:1]
    picked = dict.fromkeys(key for own in members.values() for key in own.picked)
    pick = Pick(group={}, tried=0, finished=0, settings=picked, runs=[], score=None)
    return Manifest(
        id=first.id,
        name=first.name.replace("/", "_"),
        command="",
        axes={key: [] for own in members.values() for key in own.axes},
        stages=[
            Stage(name="teachers", role="teacher", runs=teachers),
            Stage(name="search", role="student", runs=trials, is_search=True, picks=[pick]),
            Stage(name="final", role="student", runs=finals),
        ],
        settings={run: own.settings for run, own in members.items()},
    )


def _membership(place: SweepMembership) -> Membership:
    sweep = place.sweep
    picks = (pick for stage in sweep.stages for pick in stage.picks)
    return Membership(
        id=sweep.id,
        name=place.sweep_name,
        role="trial" if place.is_trial else "student" if place.is_result else "teacher",
        settings=place.settings,
        axes=list(sweep.axes),
        picked=list(dict.fromkeys(key for pick in picks for key in pick.settings or ())),
        trial=next((stage.runs[0] for stage in sweep.stages if stage.is_search and stage.runs), None),
    )


def _portable(result: Result) -> Result:
    """Without the machine's name and folders."""

    def part(whole: dict[str, Any], *keys: str) -> dict[str, Any]:
        return {key: whole[key] for key in keys if key in whole}

    kept = part(result, *REPORTED_KEYS, "seedless_id", "term_sources", "versions")
    words = shlex.split(result["command"])
    kept["command"] = shlex.join(word for word in words if not word.startswith(("output_dir=", "data_dir=")))
    kept["hardware"] = part(result["hardware"], "device", "precision", "threads")
    kept["data"] = part(result["data"], "max_train", "max_eval")
    kept["data"]["task"] = part(result["data"].get("task", {}), "name", "span", "official_rows")
    if "teacher" in result:
        kept["teacher"] = {key: value for key, value in result["teacher"].items() if key != "folder"}
    return kept


def _checksum(content: dict[str, Any]) -> str:
    return digest_values(content)[:8]
