"""Keeps a user's text as text, in each format that would otherwise act on it."""

import os
import re
import shlex
from typing import Any

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After a row's end, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}


def override(key: str, value: Any) -> str:
    """Returns `key=value` as one word to paste into a shell, which gives the key exactly that value."""
    return shlex.quote(override_word(key, value))


def override_word(key: str, value: Any) -> str:
    """Returns the same as one of a program's arguments, which no shell reads."""
    return f"{key}={for_hydra(for_omegaconf(value))}"


def key_of(word: str) -> str:
    """Returns the key that an override sets."""
    return word.partition("=")[0].lstrip("+")


def for_hydra(value: Any) -> str:
    """Returns a value in the grammar of overrides. An interpolation in it stays one."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(for_hydra, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{for_hydra(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_plain = re.fullmatch(r"(\.*/|[A-Za-z_])[\w./-]*", value, re.ASCII)
    if is_plain and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    # Between quotes, a backslash counts as an escape only before a quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda run: 2 * run[1] + (run[2] and '\\"'), value) + '"'


def for_omegaconf(value: Any) -> Any:
    """Returns the value with each `${` in its texts escaped, so that it starts no interpolation."""
    if isinstance(value, list | tuple):
        return [for_omegaconf(item) for item in value]
    if isinstance(value, dict):
        return {key: for_omegaconf(item) for key, item in value.items()}
    if value == "???":  # it marks a missing value, and has no escape
        return "??${oc.select:none,?}"
    if isinstance(value, str | os.PathLike):
        return re.sub(r"(\\*)\$\{", lambda run: 2 * run[1] + "\\${", str(value))
    return value


def for_spreadsheet(text: str) -> str:
    """Escapes a CSV cell: one that starts like a formula gets an apostrophe, which marks it as text."""
    is_risky = text.lstrip(" ").startswith(tuple("=+-@\t\r")) and not _NUMBER.fullmatch(text.strip())
    return f"'{text}" if is_risky else text


def for_markdown(text: str) -> str:
    """Escapes text for Markdown, on one line, so that it also fits a table's cell."""
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [
        list(map(for_markdown, header)),
        ["---"] * len(header),
        *(list(map(for_markdown, row)) for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown_code(code: str, language: str) -> str:
    """Returns a code block whose fence is longer than any run of backticks in it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def for_latex(text: str) -> str:
    """Escapes text for pdflatex with T1 fonts.

    What those cannot set, such as Chinese, appears as its code point.
    """

    def escape(character: str) -> str:
        is_settable = character.isprintable() and character.encode("cp1252", "ignore")
        return _LATEX.get(character, character) if is_settable else f"{{[}}U+{ord(character):04X}]"

    escaped = "".join(map(escape, " ".join(text.split())))
    return re.sub(r"([-,'])(?=\1)", r"\1{}", escaped)  # a doubled one would become a dash or a quote
