"""The interface of a teacher. Training sees only summaries, and never asks where they come from."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from torch import Tensor

from kdbench.features import Batch, ModelShape
from kdbench.tasks.kinds.base import Predictions
from kdbench.tasks.metrics import Array
from kdbench.terms.base import FrozenTeacher
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.distributed.share import WHOLE, Share


class SummarySource(Protocol):
    """The part of a teacher that an objective calls in each step."""

    def summaries(self, terms: Sequence[WeightedTerm], batch: Batch, share: Share = WHOLE) -> dict[str, Any]:
        """Returns what each term's `summarize` makes of the teacher's features, by the term's name.

        Each is of the rows that the term sees under `share`. Those are all rows, for a term on the logits.
        """


class TeacherSource(SummarySource, Protocol):
    """A run's teacher, from its set-up to its record in result.json: a model, an ensemble or a table."""

    @property
    def shape(self) -> ModelShape | None:
        """Its size, or None if it has no layers to read."""

    @property
    def digest(self) -> str:
        """A digest that changes whenever its summaries may, so that no run resumes under another teacher."""

    @property
    def predictions(self) -> Mapping[str, Predictions]:
        """Its predictions for the scored splits, by their names."""

    @property
    def unlabeled_logits(self) -> Array | None:
        """Its logits for the training inputs that have no label, if there are any, once it is open."""

    @property
    def lengths(self) -> Array | None:
        """The number of tokens in each training input, if it reads tokens."""

    @property
    def is_cached(self) -> bool:
        """Whether it serves the summaries from the teacher cache."""

    def view(self, term: WeightedTerm) -> FrozenTeacher | None:
        """Returns what the term may read of it while it prepares."""

    def open(self, terms: Sequence[WeightedTerm], student_parameters: int) -> str | None:
        """Gets ready to serve these terms, with disk left for the student. Returns a note for the log."""

    def prefetch(
        self, terms: Sequence[WeightedTerm], batches: Sequence[Tensor], shares: Sequence[Share] = ()
    ) -> None:
        """Announces the rows of the next step's batches, each [B], and any shares, if it `is_cached`."""

    def close(self) -> None:
        """Frees what other runs may be waiting for."""

    def describe(self) -> str:
        """Returns its name and size, for the log."""

    def record(self) -> dict[str, Any]:
        """Returns `teacher` of result.json. Reports and exports read the keys that `ModelTeacher` gives."""
