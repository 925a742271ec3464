"""Reads questions in SQuAD's JSON layout, or in the hub's schema for it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kdbench.errors import UserError
from kdbench.tasks.readers.rows import Row


def file_rows(path: Path, no_answer: bool) -> Iterator[Row]:
    """`no_answer` allows questions without one. SQuAD 2.0's `plausible_answers` are not gold."""
    try:
        paragraphs = [
            part for article in json.loads(path.read_bytes())["data"] for part in article["paragraphs"]
        ]
        for part in paragraphs:
            for asked in part["qas"]:
                answers = ((answer["answer_start"], answer["text"]) for answer in asked.get("answers", []))
                yield _row(str(path), asked, part["context"], answers, no_answer)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{path} is not in SQuAD's JSON layout ({cause}). Download it again.") from error
    if not any(part["qas"] for part in paragraphs):
        raise UserError(f"{path} has no questions. Download it again.")


def hub_rows(name: str, questions: Iterable[dict[str, Any]], no_answer: bool) -> Iterator[Row]:
    for asked in questions:
        answers = zip(asked["answers"]["answer_start"], asked["answers"]["text"], strict=True)
        yield _row(name, asked, asked["context"], answers, no_answer)


def _row(
    source: str, asked: dict[str, Any], context: str, answers: Iterable[tuple[int, str]], no_answer: bool
) -> Row:
    gold: list[dict[str, Any]] = [{"start": int(start), "text": text} for start, text in answers]
    place = f"{source}, question {asked['id']}"
    if not gold and not no_answer:
        raise UserError(f"{place} has no answer. Use task=squad_v2, which allows that.")
    for start, text in (answer.values() for answer in gold):
        if not context.startswith(text, start):
            raise UserError(
                f"{place}: the answer {text!r} is not at character {start}. Mend its answer_start."
            )
    return (asked["question"].strip(), context), 0.0, str(asked["id"]), gold
