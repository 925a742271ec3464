"""Whether a run had the whole of a public data set."""

from collections.abc import Sequence

from kdbench.runs.store import Result, dev_score


def incomplete_splits(result: Result) -> tuple[str, ...]:
    """Returns the official splits that were sampled, or had another number of rows.

    A user's table has none.
    """
    if not result["data"].get("task", {}).get("official_rows"):
        return ()
    return tuple(split for split, is_complete in result["complete"].items() if not is_complete)


def marked(title: str, incomplete: tuple[str, ...]) -> str:
    """Appends the incomplete splits to a title, as in `glue/rte [incomplete train, dev]`."""
    return f"{title} [incomplete {', '.join(incomplete)}]" if incomplete else title


def marked_score(result: Result) -> str:
    """Returns a run's dev score in words, such as `dev accuracy 0.8142 [incomplete train]`."""
    return marked(f"dev {result['primary_metric']} {dev_score(result):.4f}", incomplete_splits(result))


def unmarked(title: str) -> str:
    """Returns a title without what `marked` added."""
    before, mark, after = title.partition(" [incomplete ")
    return before + after.partition("]")[2] if mark else title


def incomplete_note(splits: Sequence[str]) -> str:
    return (
        f"These are not the complete official splits (incomplete: {', '.join(splits)}), "
        "so published scores cannot be compared."
    )
