"""A document's tables as booktabs LaTeX."""

from collections.abc import Iterator

from kdbench.escaping import for_latex
from kdbench.report.document import Document, Table, Value

_ROWS_A_PAGE = 45
_LONGEST_FIELD = 100  # characters. TeX cannot measure a much wider line
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi psi omega"
)
_GREEK = dict(zip("αβγδεζηθκλμνξπρστφψω", _GREEK_NAMES.split(), strict=True))
_PREAMBLE = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern, booktabs, graphicx}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
% Shrinks a table only if it is wider than the text.
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\small#1}}
\begin{document}"""


def as_latex(document: Document) -> str:
    """Returns a whole LaTeX document.

    Each tabular in it needs only booktabs, so it can be copied into a paper.
    """
    return "\n\n".join([_PREAMBLE, *_blocks(document), r"\end{document}"]) + "\n"


def as_tabular(table: Table) -> str:
    """Returns one table, to `\\input` inside a paper's own float. Its caption is a comment."""
    table = table.without_code()
    return f"% {_text(table.caption)}\n% Needs booktabs.\n{_tabular(table, table.rows)}%\n"


def _blocks(document: Document) -> Iterator[str]:
    yield rf"{{\Large {_text(document.title)}}}"
    for section in document.sections:
        tables = [table.without_code() for table in section.tables if table.is_for_print]
        if tables or section.findings:
            yield rf"\section*{{{section.title}}}"
            yield from map(_text, (*section.findings, *section.notes))
        for table in tables:
            yield rf"\medskip {_text(table.caption)}\nopagebreak"
            for start in range(0, len(table.rows), _ROWS_A_PAGE):
                yield f"\\fitted{{%\n{_tabular(table, table.rows[start : start + _ROWS_A_PAGE])}}}"


def _tabular(table: Table, rows: list[list[Value]]) -> str:
    columns = "".join("r" if is_numeric else "l" for is_numeric in table.is_numeric)
    lines = [
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(_field(Value(name)) for name in table.header) + r" \\",
        r"\midrule",
        *(" & ".join(map(_field, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _text(text: str) -> str:
    """Escapes text for LaTeX.

    The letters by which papers name knobs are set as mathematics, and not as code points.
    """
    escaped = for_latex(text)
    for letter in _GREEK.keys() & set(text):
        escaped = escaped.replace(for_latex(letter), rf"$\{_GREEK[letter]}$")
    return escaped


def _field(value: Value) -> str:
    text = _text(value.text[:_LONGEST_FIELD] + "…" * (len(value.text) > _LONGEST_FIELD))
    if value.number is not None:
        text = text.replace("-", "$-$")
    text = rf"\textbf{{{text}}}" if value.is_bold else text
    return rf"{text} \emph{{{_text(value.note)}}}".strip() if value.note else text
