"""Writes a report's files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kdbench.errors import UserError
from kdbench.files import write_bytes, write_text
from kdbench.report.document import Document
from kdbench.report.formats.latex import as_latex, as_tabular
from kdbench.report.formats.markdown import as_markdown
from kdbench.report.formats.page import as_page
from kdbench.report.formats.spreadsheet import as_csv
from kdbench.report.results.comparison import Comparison
from kdbench.report.results.display_names import DisplayNames
from kdbench.report.results.records import StoredRuns
from kdbench.report.sections.contents import report_of
from kdbench.report.sections.diagnostics import stored_analyses
from kdbench.report.stats.contrasts import Contrasts, contrasts_of


@dataclass(frozen=True)
class Report:
    """A comparison of runs, with its significance tests and its document."""

    study: Comparison
    contrasts: Contrasts
    document: Document

    @classmethod
    def from_runs(
        cls, stored: StoredRuns, baseline: str | None = None, names: DisplayNames | None = None
    ) -> "Report":
        comparison = Comparison.from_runs(stored, names)
        contrasts = contrasts_of(comparison, baseline)
        return cls(comparison, contrasts, report_of(comparison, contrasts, stored_analyses(comparison)))

    def write(self, folder: Path) -> Path:
        """Writes all of the report's files, and returns the path of its page."""
        texts = {"results.csv": as_csv(self.study, self.contrasts)}
        return write_document(self.document, folder, "report.html", "results", texts)


def write_document(document: Document, folder: Path, page: str, stem: str, more: Mapping[str, str]) -> Path:
    """Writes a document in every format, and returns the path of its page.

    `stem` names the Markdown and LaTeX files. `more` holds further texts, by file name.
    """
    texts = {f"{stem}.md": as_markdown(document), f"{stem}.tex": as_latex(document), **more}
    try:
        for name, text in texts.items():
            write_text(folder / name, text)
        tables = {
            f"{table.name}.tex": as_tabular(table).encode() for table in document.tables if table.is_for_print
        }
        _write_set(tables, folder / "tables", stem)
        pictures = _write_figures(document, folder / "figures", stem)
        write_text(folder / page, as_page(document, pictures))
    except OSError as error:
        raise UserError(
            f"cannot write to {folder} ({error.strerror}). Name another folder with --out."
        ) from error
    return folder / page


def _write_figures(document: Document, folder: Path, stem: str) -> dict[str, bytes]:
    """Writes each figure as SVG and PDF, and returns the SVGs by name."""
    rendered = {figure.name: figure.rendered("svg", "pdf") for figure in document.figures}
    files = {
        f"{name}.{end}": content for name, by_type in rendered.items() for end, content in by_type.items()
    }
    _write_set(files, folder, stem)
    return {name: by_type["svg"] for name, by_type in rendered.items()}


def _write_set(files: Mapping[str, bytes], folder: Path, stem: str) -> None:
    """Writes `files` into `folder`.

    Of the files that were there before, only this document's outdated ones go.
    """
    for name, content in files.items():
        write_bytes(folder / name, content)
    listing = folder / f".{stem}.txt"
    for name in set(listing.read_text("utf-8").split() if listing.exists() else ()) - set(files):
        (folder / Path(name).name).unlink(missing_ok=True)
    write_text(listing, "\n".join(files))
