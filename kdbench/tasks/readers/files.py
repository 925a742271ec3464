"""Finds a built-in task's files, and reads those that are tables: GLUE's TSV and IMDB's CSV."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from kdbench.digests import digest_file, digest_values
from kdbench.errors import UnavailableError, UserError
from kdbench.tasks.config import FileLayout, TaskConfig
from kdbench.tasks.readers.rows import Row, RowSource

BUNDLED = Path(__file__).parents[1] / "bundled"

_LONGEST_FIRST_LINE = 10_000
_ALL_QUOTED = re.compile(r'"[^\t]*"(\t"[^\t]*")+')  # as R and some spreadsheets save a file again


def file_source(
    task: TaskConfig,
    files: FileLayout,
    root: Path,
    split: str,
    read: Callable[[FileLayout, Path, bool], Iterator[Row]],
) -> RowSource:
    """Finds a split's file under `root`. `read` is the task kind's `read_file`."""
    scored_instead = files.labelled_test if split == "test" and task.scores_test else None
    path = root / files.folder / (scored_instead or files.splits[split])
    if not path.is_file():
        raise UnavailableError(
            f"data_dir: {task.name} needs {path}, which does not exist. Point data_dir at the folder that "
            f"holds {files.folder}/, or set data_dir=null to use the Hugging Face hub."
        )
    labelled = task.is_labelled(split)
    key = digest_values(digest_file(path), files.model_dump(), labelled, task.reading_keys)
    return RowSource(key, lambda: read(files, path, labelled))


def labelled_rows(classes: tuple[str, ...], files: FileLayout, path: Path, labelled: bool) -> Iterator[Row]:
    """Yields the texts and the label of each line of a TSV or CSV file.

    Without `classes`, labels are scores.
    """
    lines = _lines(path)
    given_header = files.missing_header if labelled else None
    header = list(given_header or next(lines, (0, []))[1])
    texts = [_position(name, header, path) for name in files.text]
    label = _position(files.label, header, path) if labelled else None
    parse = _label_parser(classes, files.spellings or classes)
    rows = 0
    for number, cells in lines:
        if len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{path}, line {number}: expected {len(header)} {_separated(path)} columns "
                f"({', '.join(header)}) but found {len(cells)}. Mend or remove that line."
            )
        try:
            value = None if label is None else parse(cells[label].strip())
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}. Mend or remove that line.") from error
        if labelled and not any(cells[position].strip() for position in texts):
            raise UserError(f"{path}, line {number} has a label, but no text. Mend or remove that line.")
        rows += 1
        yield tuple(cells[position] for position in texts), value
    if not rows:
        raise UserError(f"{path} has no rows. Download or copy it again.")


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            first = file.readline(_LONGEST_FIRST_LINE).strip()
            file.seek(0)
            if path.suffix == ".csv":
                reader = csv.reader(file, delimiter=max(",;\t", key=first.count), strict=True)
            elif _ALL_QUOTED.fullmatch(first):
                reader = csv.reader(file, delimiter="\t", strict=True)
            else:
                # Many GLUE texts open a quote and never close it; a quote-aware reader would swallow rows.
                reader = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
        except UnicodeDecodeError as error:
            raise UserError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}. Mend that line.") from error


def _separated(path: Path) -> str:
    return "comma-separated" if path.suffix == ".csv" else "tab-separated"


def _position(name: str, header: list[str], path: Path) -> int:
    matches = [index for index, cell in enumerate(header) if cell.strip().lower() == name.lower()]
    if len(matches) != 1:
        found = ", ".join(repr(cell[:40]) for cell in header[:20]) or "nothing"
        raise UserError(
            f"{path} should have one column named {name!r}, but its first line has {found}. "
            f"It must be {_separated(path)}, with the header of the original download."
        )
    return matches[0]


def _label_parser(names: tuple[str, ...], spellings: tuple[str, ...]) -> Callable[[str], float]:
    ids = {name.lower(): index for written in (names, spellings) for index, name in enumerate(written)}

    def class_id(cell: str) -> float:
        if cell.lower() not in ids:
            with suppress(ValueError, KeyError):  # such as 1.0
                return ids[f"{float(cell):.17g}"]
            raise ValueError(f"the label {cell[:40]!r} is not one of {', '.join(spellings)}")
        return ids[cell.lower()]

    return class_id if names else _score


def _score(cell: str) -> float:
    try:
        score = float(cell)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise ValueError(f"the score {cell[:40]!r} is not a number")
    return score
