"""Ids, and the ways in which a finished run can be out of date although its id still fits."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kdbench.digests import digest_values

_ID_LENGTH = 16  # 64 bits: a million runs collide with a chance of 3 in 100 million


def run_id(determinants: Mapping[str, Any]) -> str:
    """Names a run by all that determines its result."""
    return digest_values(dict(determinants))[:_ID_LENGTH]


def sweep_id(run_ids: Iterable[str]) -> str:
    return digest_values(sorted(run_ids))[:_ID_LENGTH]


def changed_terms(result: Mapping[str, Any], accepted: Sequence[Mapping[str, str]]) -> list[str]:
    """Returns the terms for which `result` records none of the `accepted` digests."""
    recorded = result["term_sources"]
    return [name for name in accepted[0] if all(recorded.get(name) != digests[name] for digests in accepted)]


def first_parts(sources: Mapping[str, str]) -> dict[str, str]:
    """Returns each term's digest up to its `+`, which is what the first release recorded.

    The rest covers imports that it did not follow.
    """
    return {name: digest.partition("+")[0] for name, digest in sources.items()}
