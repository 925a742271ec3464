"""Ids, and the ways in which a finished run can be out of date although its id still fits."""

from collections.abc import Iterable, Mapping
from typing import Any

from kdbench.digests import digest_values

_ID_LENGTH = 16  # 64 bits: a million runs collide with a chance of 3 in 100 million


def run_id(determinants: Mapping[str, Any]) -> str:
    """Names a run by all that determines its result."""
    return digest_values(dict(determinants))[:_ID_LENGTH]


def sweep_id(run_ids: Iterable[str]) -> str:
    return digest_values(sorted(run_ids))[:_ID_LENGTH]


def changed_terms(result: Mapping[str, Any], sources: Mapping[str, str]) -> list[str]:
    """The terms whose version or source code differs from what made `result`."""
    recorded = result["term_sources"]
    return [
        name for name, digest in sources.items() if recorded.get(name) not in (digest, first_part(digest))
    ]


def first_part(source_digest: str) -> str:
    """What the first release recorded of a user's term. The rest covers imports that it did not follow."""
    return source_digest.partition("+")[0]
