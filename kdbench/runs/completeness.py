"""Whether a run had the whole of a public data set."""

from collections.abc import Sequence

from kdbench.runs.store import Result, dev_score


def incomplete_splits(result: Result) -> tuple[str, ...]:
    """The official splits that were sampled, or had another number of rows. A user's table has none."""
    if not result["data"].get("task", {}).get("official_rows"):
        return ()
    return tuple(split for split, is_complete in result["complete"].items() if not is_complete)


def marked(title: str, incomplete: tuple[str, ...]) -> str:
    """Such as `glue/rte [incomplete train, dev]`."""
    return f"{title} [incomplete {', '.join(incomplete)}]" if incomplete else title


def marked_score(result: Result) -> str:
    """Such as `dev accuracy 0.8142 [incomplete train]`."""
    return marked(f"dev {result['primary_metric']} {dev_score(result):.4f}", incomplete_splits(result))


def unmarked(title: str) -> str:
    before, mark, after = title.partition(" [incomplete ")
    return before + after.partition("]")[2] if mark else title


def incomplete_note(splits: Sequence[str]) -> str:
    return (
        f"These are not the complete official splits (incomplete: {', '.join(splits)}), "
        "so published scores cannot be compared."
    )
