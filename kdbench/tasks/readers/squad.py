"""Reads questions in SQuAD's JSON layout, or in the hub's schema for it."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kdbench.errors import UserError
from kdbench.tasks.readers.rows import Row


def file_rows(path: Path, no_answer: bool) -> Iterator[Row]:
    """Yields the questions of a JSON file.

    `no_answer` allows questions without one. SQuAD 2.0's `plausible_answers` are not gold.
    """
    try:
        paragraphs = [
            paragraph
            for article in json.loads(path.read_bytes())["data"]
            for paragraph in article["paragraphs"]
        ]
        for paragraph in paragraphs:
            for question in paragraph["qas"]:
                answers = ((answer["answer_start"], answer["text"]) for answer in question.get("answers", []))
                yield _row(str(path), question, paragraph["context"], answers, no_answer)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{path} is not in SQuAD's JSON layout ({cause}). Download it again.") from error
    if not any(paragraph["qas"] for paragraph in paragraphs):
        raise UserError(f"{path} has no questions. Download it again.")


def hub_rows(name: str, questions: Iterable[dict[str, Any]], no_answer: bool) -> Iterator[Row]:
    """Yields the questions of a split on the hub."""
    for question in questions:
        answers = zip(question["answers"]["answer_start"], question["answers"]["text"], strict=True)
        yield _row(name, question, question["context"], answers, no_answer)


def _row(
    source: str, question: dict[str, Any], context: str, answers: Iterable[tuple[int, str]], no_answer: bool
) -> Row:
    gold: list[dict[str, Any]] = [{"start": int(start), "text": text} for start, text in answers]
    where = f"{source}, question {question['id']}"
    if not gold and not no_answer:
        raise UserError(f"{where} has no answer. Use task=squad_v2, which allows that.")
    for start, text in (answer.values() for answer in gold):
        if not context.startswith(text, start):
            raise UserError(
                f"{where}: the answer {text!r} is not at character {start}. Mend its answer_start."
            )
    return (question["question"].strip(), context), 0.0, str(question["id"]), gold
