"""A document as one HTML file that needs nothing else."""

import base64
import hashlib
from collections.abc import Mapping
from pathlib import Path

import jinja2

from kdbench.report.document import Document, slug

ROWS_SHOWN = 40  # of a table, until the reader asks for more
_HERE = Path(__file__).parent


def as_page(document: Document, pictures: Mapping[str, bytes]) -> str:
    """Returns the document as HTML. `pictures` holds each figure's SVG, by name."""
    template, style, script = ((_HERE / f"page.{end}").read_text("utf-8") for end in ("html", "css", "js"))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        document=document,
        pictures={name: base64.b64encode(svg).decode() for name, svg in pictures.items()},
        slug=slug,
        rows_shown=ROWS_SHOWN,
        style=style,
        script=script,
        # The page's policy lets this script run, and no other.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
