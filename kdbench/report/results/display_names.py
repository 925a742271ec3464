"""The names under which a report shows methods, cases, tasks, metrics and knobs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import yaml

from kdbench.errors import UserError, first_line


def read_names(file: Path | None, pairs: Sequence[str] = ()) -> dict[str, str]:
    """Reads display names from a YAML file of `name: text` lines, and then from `name=text` pairs."""
    names = _read_file(file) if file else {}
    for pair in pairs:
        name, _, display = map(str.strip, pair.rpartition("="))  # a row's label may hold a = itself
        if not name or not display:
            raise UserError(f"--name {pair} should give a name and what to show for it, as in kd=KD.")
        names[name] = display
    return names


def _read_file(file: Path) -> dict[str, str]:
    try:
        names = yaml.load(file.read_bytes(), yaml.BaseLoader) or {}  # which keeps 1e-5 and no as text
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"--names: cannot read {file} as YAML ({first_line(error)}).") from error
    if not isinstance(names, dict) or not all(isinstance(text, str) and text for text in names.values()):
        raise UserError(f"--names: each line of {file} should give a name its text, as in `kd: KD`.")
    return names


class DisplayNames:
    """Looks up display names, and remembers which were asked for."""

    def __init__(self, names: Mapping[str, str] | None = None) -> None:
        self._names = dict(names or {})
        self.asked: set[str] = set()

    def __call__(self, name: str) -> str:
        self.asked.add(name)
        return self._names.get(name, name)

    def distinct(self, names: Iterable[str]) -> dict[str, str]:
        """Returns the display name of each name.

        Where two would be shown alike, the name follows in brackets.
        """
        displays = {name: self(name) for name in names}
        counts = Counter(displays.values())
        return {
            name: display if counts[display] == 1 or display == name else f"{display} ({name})"
            for name, display in displays.items()
        }

    @property
    def unused(self) -> list[str]:
        return [name for name in self._names if name not in self.asked]
