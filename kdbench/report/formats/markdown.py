"""A document as Markdown."""

from collections.abc import Iterator

from kdbench.escaping import for_markdown
from kdbench.report.document import Document, Table, Value


def as_markdown(document: Document) -> str:
    return "\n\n".join(_blocks(document)) + "\n"


def _blocks(document: Document) -> Iterator[str]:
    yield f"# {for_markdown(document.title)}"
    yield for_markdown(document.subtitle)
    for section in document.sections:
        tables = [table for table in section.tables if table.is_for_print]
        if tables or section.figures or section.findings:
            yield f"## {section.title}"
            if section.findings:
                yield "\n".join(f"- {for_markdown(line)}" for line in section.findings)
            yield from map(for_markdown, section.notes)
            for table in tables:
                yield from (for_markdown(table.caption), _table(table))
            yield from (
                f"![{for_markdown(figure.caption)}](figures/{figure.name}.svg)" for figure in section.figures
            )


def _table(table: Table) -> str:
    lines = [
        map(for_markdown, table.header),
        ("---:" if is_numeric else "---" for is_numeric in table.is_numeric),
        *(map(_field, row) for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _field(value: Value) -> str:
    text = f"**{for_markdown(value.text)}**" if value.is_bold else for_markdown(value.text)
    return f"{text} *{for_markdown(value.note)}*".strip() if value.note else text
