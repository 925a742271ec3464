"""Which columns hold the text and the label."""

from dataclasses import dataclass
from itertools import islice, takewhile

from kdbench.errors import UserError
from kdbench.tasks.table import names
from kdbench.tasks.table.config import Columns, Location
from kdbench.tasks.table.names import plain
from kdbench.tasks.table.sheet import HEAD, Sheet, as_text

_MOST_LIKELY_CLASSES = 200


class NoLabelColumnError(UserError):
    """No column of a table is named like a label, and none is left over for it."""


@dataclass(frozen=True)
class ColumnHints:
    """What is known of the columns before the file is opened."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    labelled: bool = True
    like: Columns | None = None  # those of the training data, to be taken where this table has them
    ignored: tuple[str, ...] = ()  # columns that hold something else
    by_name_only: bool = False  # a column is not taken for the label just because it is left over

    @property
    def names(self) -> list[str]:
        """The column names that the header is expected to have."""
        given = [name for name in (self.text, self.text_pair, self.label) if name]
        return given or list(self.like.text if self.like else ())


def choose_columns(sheet: Sheet, hints: ColumnHints, location: Location) -> Columns:
    """Returns the text and label columns: the named ones, or else the obvious ones. Raises if none is."""
    by_name = {plain(name): name for name in sheet.header}

    def named(option: str, name: str | None) -> str | None:
        if name is not None and plain(name) not in by_name:
            raise UserError(
                f"{location.option(option)}: {sheet.name} has no column {name!r}. {listed_columns(sheet)}"
            )
        return name and (name if name in sheet.header else by_name[plain(name)])

    first, second, label = (
        named(option, getattr(hints, option)) for option in ("text", "text_pair", "label")
    )
    free = {key: name for key, name in by_name.items() if name not in (first, second, label, *hints.ignored)}
    if hints.labelled and label is None:
        label = free.pop(plain(hints.like.label), None) if hints.like and hints.like.label else None
        label = label or _take_label(free)
    texts = [name for name in (first, second) if name] if first else _take_texts(free, hints, second)

    rest = [name for key, name in free.items() if key not in names.ROW_NUMBERS]
    if not hints.labelled:
        rest = [name for name in rest if plain(name) not in names.LABELS]
    elif label and not texts and len(rest) > 1:
        rest = [name for name in rest if plain(name) not in names.SCORES]
    is_guess = hints.labelled and label is None
    if len(rest) == (not texts) + is_guess and not (
        is_guess and hints.by_name_only
    ):  # nothing else is left for them
        rest.sort(key=lambda name: _total_length(sheet, name))
        texts, label = texts or [rest.pop()], label or (rest.pop() if hints.labelled else None)
    elif hints.labelled and label is None and not any(key in free for key in names.LABELS):
        found = [name for name in rest if names.names_a_label(plain(name))]
        label = found[0] if len(found) == 1 else None

    count = len(hints.like.text) if hints.like else max(1, len(texts))
    if len(texts) != count or (hints.labelled and label is None):
        lacking = (
            {"text" if count == 1 else "two texts": ("text", "text_pair")[:count]}
            if len(texts) != count
            else {}
        )
        lacking |= {"label": ("label",)} if hints.labelled and label is None else {}
        what = " and the ".join(lacking)
        options = " and ".join(location.option(option) for needed in lacking.values() for option in needed)
        may_be_labels = (key in names.LABELS or names.names_a_label(key) for key in map(plain, free.values()))
        has_none = "label" in lacking and not any(may_be_labels)
        raise (NoLabelColumnError if has_none else UserError)(
            f"{sheet.name}: cannot tell which column has the {what}. Set {options}. {listed_columns(sheet)}"
        )
    return Columns(text=tuple(texts), label=label)


def header_doubts(sheet: Sheet, hints: ColumnHints) -> list[str]:
    """Returns a warning if the header is one unknown name, which nothing tells from a first text."""
    if sheet.header_at and len(sheet.header) == 1 and not names.header_rank(sheet.header, hints.names):
        return [
            f"{sheet.at(sheet.header_at)}, {sheet.header[0][:40]!r}, is taken as the header. "
            "If it is a text, add a line that says text above it."
        ]
    return []


def label_doubts(sheet: Sheet, hints: ColumnHints, columns: Columns, location: Location) -> list[str]:
    """Returns a warning if a score was taken for its name alone, beside a column that looks like classes."""
    if hints.label or hints.like or plain(columns.label or "") not in names.SCORES:
        return []
    taken, rows = ("", *columns.text, columns.label, *hints.ignored), 0
    values: dict[int, set[str]] = {at: set() for at, name in enumerate(sheet.header) if name not in taken}
    for _, cells in takewhile(lambda _: values, sheet.records()):  # all, since they may be sorted by class
        rows += 1
        for at, distinct in list(values.items()):
            distinct.add(as_text(cells[at]))
            if len(distinct) > _MOST_LIKELY_CLASSES:
                del values[at]
    rivals = [sheet.header[at] for at, distinct in values.items() if 1 < len(distinct - {""}) <= rows / 2]
    return [
        f"{sheet.name}: the label is taken from {columns.label!r}, but {name!r} looks like classes. "
        f"Set {location.setting('label', name)} to learn those, or "
        f"{location.setting('label', columns.label or '')} to end this warning."
        for name in rivals[:1]
    ]


def position(sheet: Sheet, name: str) -> int:
    """Returns the index of the one column that has this name."""
    matches = [index for index, cell in enumerate(sheet.header) if cell == name]
    if len(matches) != 1:
        raise UserError(f"{sheet.name} has {len(matches)} columns named {name!r}. Give that name to one.")
    return matches[0]


def _take_texts(free: dict[str, str], hints: ColumnHints, second: str | None) -> list[str]:
    """Removes the obvious text columns from `free`, and returns them. It gives none if none is obvious."""
    known = [tuple(map(plain, hints.like.text))] if hints.like else []
    single = second is not None or (hints.like is not None and len(hints.like.text) == 1)
    for keys in [] if second else [*known, *([] if single else names.PAIRS)]:
        if all(key in free for key in keys):
            return [free.pop(key) for key in keys]
    text = _take_obvious(free, names.TEXTS)
    return [name for name in (text, second) if name] if text else []


def _take_label(free: dict[str, str]) -> str | None:
    """Removes the obvious label column from `free`, and returns it.

    A score is the label only where no other column is named like one.
    """
    sure = [key for key in free if names.names_a_label(key)]
    obvious = [key for key in names.LABELS if key in free]
    if sure and "label" not in free and any(key in free for key in names.SCORES):
        rivals = {*sure, *obvious} - set(names.SCORES)
        return free.pop(sure[0]) if len(rivals) == 1 else None
    return _take_obvious(free, names.LABELS)


def _take_obvious(free: dict[str, str], obvious: tuple[str, ...]) -> str | None:
    found = [key for key in obvious if key in free]
    return free.pop(found[0]) if len(found) == 1 or obvious[0] in found else None


def _total_length(sheet: Sheet, name: str) -> int:
    index = position(sheet, name)
    return sum(len(as_text(cells[index])) for _, cells in islice(sheet.records(), HEAD))


def listed_columns(sheet: Sheet) -> str:
    """Returns the sentence that names a table's columns, for an error."""
    listed = ", ".join(repr(name[:40]) for name in sheet.header[:30]) or "none"
    return f"Its columns are {listed}{', ...' if len(sheet.header) > 30 else ''}."
