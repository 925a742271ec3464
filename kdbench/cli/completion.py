"""Tab completion of overrides, behind Hydra's flag -sc.

Hydra's own takes `run` for an override, and knows neither nested options nor a knob given with -m.
"""

import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from hydra.core.object_type import ObjectType

from kdbench.errors import UserError
from kdbench.escaping import for_hydra
from kdbench.sweep.compose.axes import Axis, command_line_axes, group_overrides
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.names import PATH_KEYS

_COMMANDS = ("run", "prefetch", "doctor")  # those that take overrides
# Bash replaces only what follows an = or a colon, and passes that part as $2.
_BASH = """\
_kdbench_complete() {{
    local line=${{COMP_LINE:0:${{COMP_POINT:-${{#COMP_LINE}}}}}} words IFS=$' \\t\\n'
    read -ra words <<< "$line"
    case "${{words[0]##*/}} ${{words[1]}}" in
        "kdbench run" | "kdbench prefetch" | "kdbench doctor") words=("${{words[0]}}" run) ;;
        python*launch.py) words=("${{words[@]:0:2}}") ;;
        *) return ;;
    esac
    local word=${{line##* }} match
    local kept=${{word%"${{2-$word}}"}}
    COMPREPLY=()
    while IFS= read -r match; do
        COMPREPLY+=("${{match#"$kept"}}")
    done < <(COMP_LINE=$line "${{words[@]}}" -sc query=bash 2> /dev/null)
}}
complete -o nospace -o default -F _kdbench_complete {program}"""
_FISH = (
    "complete -c {program} -f -n '__fish_seen_subcommand_from {after}' "
    "-a '(COMP_LINE=(commandline -cp) {command} -sc query=fish 2> /dev/null)'"
)


def complete(words: Sequence[str]) -> int:
    """Prints a shell's completion script or its matches.

    `words` are one of install=SHELL, uninstall=SHELL and query=SHELL.
    """
    action, _, shell = " ".join(words).partition("=")
    if action not in ("install", "uninstall", "query") or shell not in ("bash", "zsh", "fish"):
        raise UserError(
            "-sc takes install, uninstall or query, for bash, zsh or fish, as in "
            'eval "$(kdbench run -sc install=bash)"'
        )
    script = sys.argv[0] if sys.argv[0].endswith("launch.py") else None
    program = "python" if script else "kdbench"
    if action == "query":
        for match in matches(os.getenv("COMP_LINE", ""), is_quoted=shell != "fish"):
            print(match)
    elif action == "uninstall":
        print(f"complete -e -c {program}" if shell == "fish" else f"complete -r {program}")
    elif shell == "fish":
        command = f"python {script}" if script else "kdbench run"
        print(_FISH.format(program=program, after=script or " ".join(_COMMANDS), command=command))
    else:
        print(
            "autoload -U +X bashcompinit && bashcompinit\n" * (shell == "zsh") + _BASH.format(program=program)
        )
    return 0


def matches(line: str, is_quoted: bool = True) -> list[str]:
    """Returns what the line's last word may become.

    A mistake earlier in the line gives fewer, and no error.
    """
    try:
        *words, word = shlex.split(f"{line}\0")
    except ValueError:  # inside quotes, where the shell completes files itself
        return []
    word = word.removesuffix("\0")
    key, equals, text = word.partition("=")
    if equals and key.lstrip("+") in PATH_KEYS:
        return [f"{key}={_shell_escaped(path) if is_quoted else path}" for path in _paths(text)]
    flags = dict(pairwise(words))
    found: list[str] = []
    with suppress(UserError, RuntimeError):
        folder = flags.get("--config-dir", flags.get("-cd"))
        name = flags.get("--config-name", flags.get("-cn", "config"))
        found = list(
            _candidates(word, words, ConfigComposer.open(folder and str(Path(folder).expanduser()), name))
        )
    return sorted({candidate for candidate in found if candidate.startswith(word)})


def _candidates(word: str, earlier: list[str], composer: ConfigComposer) -> Iterator[str]:
    head, equals, text = word.partition("=")
    key = head.lstrip("+")
    prefix = head.removesuffix(key) if key else head
    if equals and composer.is_group(key):
        done = "".join(text.rpartition(",")[:2])
        yield from (f"{head}={done}{option}" for option in composer.options(key))
        return
    if not equals:
        groups = composer.loader.repository.get_group_options("", ObjectType.GROUP)
        yield from (f"{prefix}{group}=" for group in groups if group != "hydra")
    *path, last = key.split(".")
    for node in _trees(earlier, composer):
        for part in path:
            node = node.get(part) if isinstance(node, dict) else None
        for name, value in node.items() if isinstance(node, dict) else ():
            full_key = prefix + ".".join([*path, name])
            if not equals:
                yield full_key + ("." if isinstance(value, dict) else "=")
            elif name == last and isinstance(value, bool):
                yield from (f"{full_key}=true", f"{full_key}=false")
            elif name == last and shlex.quote(default := for_hydra(value)) == default:
                yield f"{full_key}={default}"


def _trees(words: list[str], composer: ConfigComposer) -> Iterator[Any]:
    """Yields the config under the groups given so far, once for each method, since their knobs differ."""
    axes: list[Axis] = []
    for word in words:
        with suppress(UserError):
            axes += command_line_axes([word], composer)
    groups = {axis.key: replace(axis, values=axis.values[:1]) for axis in axes}
    methods = next((axis.values for axis in reversed(axes) if axis.key == "method"), ["kd"])
    for method in methods:
        chosen = {"method": replace(groups["method"], values=(method,))} if "method" in groups else {}
        yield composer.tree(group_overrides(list((groups | chosen).values())))[0]


def _paths(start: str) -> list[str]:
    folder, slash, name = start.rpartition("/")
    try:
        found = sorted(
            path for path in Path(folder + slash).expanduser().iterdir() if path.name.startswith(name)
        )
    except (OSError, RuntimeError):
        return []
    return [f"{folder}{slash}{path.name}{'/' * path.is_dir()}" for path in found]


def _shell_escaped(text: str) -> str:
    return "".join(
        character if character.isalnum() or character in "~/._,+=:@%-" else f"\\{character}"
        for character in text
    )
