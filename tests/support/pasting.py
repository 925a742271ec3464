"""Finds the overrides in a message that a shell or Hydra would not read back as they are printed."""

import re
import shlex
from functools import cache

import yaml

from kdbench.errors import UserError
from kdbench.files import CONF
from kdbench.sweep.compose.axes import grammar
from kdbench.sweep.compose.knobs import FRAMEWORK_KEYS

_SINGLE, _DOUBLE = r"'[^'\n]*'", r'"(?:\\.|[^"\\\n])*"'
_QUOTED = rf"{_SINGLE}|{_DOUBLE}"


@cache
def _start():
    """Matches where an override begins, with the quote that it may be in."""
    knobs = {key for path in CONF.glob("method/*.yaml") for key in yaml.safe_load(path.read_text())}
    roots = "|".join(sorted({*FRAMEWORK_KEYS, *knobs, "preset", "case", "hydra"}))
    return re.compile(rf"""(?<![^\s(`])(['"]?)\+*(?:{roots})(?:[./][\w.]+)?=""")


def overrides_in(text):
    """Each as a reader would copy it: up to a space outside quotes, less the sentence's punctuation."""
    end = 0
    for found in _start().finditer(text):
        if found.start() < end:
            continue
        word = re.compile(rf"(?:{_QUOTED}|[^\s`])+").match(text, found.start())[0]
        end = found.start() + len(word)
        word = re.sub(r"(?<!=)[.,:;?]$", "", word)
        if word.endswith(")") and re.sub(_QUOTED, "", word).count("(") < re.sub(_QUOTED, "", word).count(")"):
            word = word[:-1]
        if not word.endswith("="):  # that names a key
            yield word


def fault_of(word):
    if re.search(r"""[()<>|&;$*\\'"!]|\{.*,""", re.sub(_QUOTED, "", word)):
        return "a shell would act on it"
    if re.search(r"(?<!\\)[$`!]", "".join(own for own in re.findall(_QUOTED, word) if own[0] == '"')):
        return "a shell would expand it"
    (pasted,) = shlex.split(word)
    try:
        meant = grammar(pasted)
        if word[0] not in "'\"" and word != pasted and grammar(word).value() != meant.value():
            return "a shell would take away quotes that Hydra needs"
    except UserError:
        return "Hydra cannot read it"
    return None


def unpasteable(text):
    """A word that a message quotes as unreadable is the user's own."""
    text = re.sub(r"cannot read .*?\. Write key=value", "", text)
    return {word: fault for word in overrides_in(text) if (fault := fault_of(word))}


def assert_pasteable(text):
    assert not (faults := unpasteable(text)), f"these overrides cannot be pasted back: {faults}"
