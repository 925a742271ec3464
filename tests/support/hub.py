import pytest

from kdbench.errors import UnavailableError
from kdbench.models.sources import fetch, pin

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def published(checkpoint, weights=True):
    """Downloads a model, or skips the test."""
    try:
        source = pin(checkpoint, None, "checkpoint")
        if weights:
            fetch(source, "checkpoint")
    except UnavailableError as error:
        pytest.skip(str(error))
    return source
