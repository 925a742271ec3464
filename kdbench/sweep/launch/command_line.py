"""Turns the words that the user typed into overrides in Hydra's grammar, in which commands are stored."""

import shlex
from collections.abc import Sequence
from functools import cache
from itertools import islice, product

from kdbench.console import log
from kdbench.errors import UserError
from kdbench.escaping import key_of, override
from kdbench.sweep.compose.axes import grammar
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.names import TEXT_KEYS, TITLE_KEYS, readings
from kdbench.sweep.launch.app import asks_for_sweep
from kdbench.sweep.launch.hydra_keys import check_hydra_keys
from kdbench.sweep.planning.plan import plan

_MOST_TRIALS = 32


def read_overrides(words: Sequence[str], composer: ConfigComposer, multirun: bool) -> list[str]:
    """Returns the words as overrides, and warns of those that will not do what they seem to.

    Where a name can be read in several ways, the first with which the command can be planned counts.
    """

    @cache
    def is_sweep() -> bool:
        others = [word for word in words if key_of(word) not in TEXT_KEYS]
        return multirun or asks_for_sweep(likeliest_overrides(others, multirun), composer)

    choices = [readings(word, is_sweep) for word in words]
    overrides = [candidates[0] for candidates in choices]
    for warning in (*check_hydra_keys(overrides, composer), *_renamed_titles(overrides)):
        log.warning(warning)
    doubtful = [key_of(candidates[0]) for candidates in choices if len(candidates) > 1]
    if not doubtful:
        return overrides
    refused_elsewhere = []
    for reading in islice(product(*choices), _MOST_TRIALS):
        try:
            plan([*reading, "dry_run=true"], composer)
        except UserError as error:
            refused_elsewhere += [] if any(key in str(error) for key in doubtful) else [reading]
        else:
            return list(reading)
    # The reading whose refusal will name the true mistake.
    return list(refused_elsewhere[0]) if refused_elsewhere else overrides


def likeliest_overrides(words: Sequence[str], multirun: bool) -> list[str]:
    """Returns each word's likeliest reading, without a look at the data."""
    return [readings(word, lambda: multirun)[0] for word in words]


def _renamed_titles(overrides: Sequence[str]) -> list[str]:
    found = []
    for word in (word for word in overrides if key_of(word) in TITLE_KEYS):
        value, text = grammar(word).value(), word.partition("=")[2]
        if isinstance(value, int | float) and str(value) != text:
            found.append(
                f"{shlex.quote(word)} is read as the number {value}. "
                f"To keep it as it is, write {override(key_of(word), text)}."
            )
    return found
