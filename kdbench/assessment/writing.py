"""Writes an evaluation's two files, and over nothing but an earlier evaluation."""

from pathlib import Path

from kdbench.assessment.results import Evaluation
from kdbench.errors import UserError
from kdbench.files import write_json, write_text
from kdbench.report.document import Document
from kdbench.report.formats.page import as_page

JSON, PAGE = "evaluation.json", "evaluation.html"
_PAGE_MARK = "<!-- kdbench evaluate -->\n"
_STARTS = {JSON: '{\n  "kdbench_evaluation":', PAGE: _PAGE_MARK}


def check_folder(folder: Path) -> None:
    """Raises UserError if the folder cannot be made, or if writing would replace a file of the user's."""
    if not (nearest := next(path for path in (folder, *folder.parents) if path.exists())).is_dir():
        raise UserError(f"--out: {nearest} is a file. Name a folder.")
    for name, start in _STARTS.items():
        if (path := folder / name).exists() and not _starts_with(path, start.encode()):
            raise UserError(f"--out: {path} is not an earlier evaluation's. Move it, or name another folder.")


def write_evaluation(evaluation: Evaluation, document: Document, folder: Path) -> Path:
    """Writes the JSON file and the page, and returns the path of the page."""
    check_folder(folder)
    pictures = {figure.name: figure.rendered("svg")["svg"] for figure in document.figures}
    write_json(folder / JSON, evaluation.model_dump(mode="json"))
    write_text(folder / PAGE, _PAGE_MARK + as_page(document, pictures))
    return folder / PAGE


def _starts_with(path: Path, start: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) == start
