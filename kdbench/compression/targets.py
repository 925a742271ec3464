"""What a user asks of a compressed model."""

from kdbench.errors import UserError
from kdbench.schema import Schema

FEWEST_TEXTS = 200


class Targets(Schema):
    """The limits that `kdbench compress` works within. Each is None where it was not given."""

    speedup: float | None = None  # at least
    size_mb: float | None = None  # at most, of the smallest file that is asked for
    max_loss: float | None = None  # of agreement with the teacher, as a fraction
    minutes: float | None = None
    vocabulary: int | None = None
    int8: bool = False

    def check(self) -> None:
        """Raises UserError if they make no sense."""
        if self.speedup is self.size_mb is self.max_loss is None:
            raise UserError("say how small the student should be, with --speedup, --size-mb or --max-loss.")
        least = {"speedup": 1, "size_mb": 0, "max_loss": 0, "minutes": 0, "vocabulary": 0}
        for name, bound in least.items():
            if (value := getattr(self, name)) is not None and not bound < value < float("inf"):
                raise UserError(f"--{name.replace('_', '-')}: give a number above {bound}, not {value:g}.")
        if self.max_loss and self.max_loss >= 0.5:
            raise UserError(
                f"--max-loss is a share of the answers. For {self.max_loss:g}%, give {self.max_loss / 100:g}."
            )

    @property
    def fixes_shape(self) -> bool:
        """Whether speed or size decides the shape. If not, the loss does."""
        return bool(self.speedup or self.size_mb)

    def for_choosing(self) -> "Targets":
        """Returns them without what has no bearing on the training, so that asking for it trains nothing."""
        idle: dict[str, object] = {} if self.size_mb else {"vocabulary": None, "int8": False}
        return self.model_copy(update=idle | ({"max_loss": None} if self.fixes_shape else {}))
