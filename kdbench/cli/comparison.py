"""The table that ends a sweep: each task's students beside their teachers."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import get_args

import pyarrow as pa
from pyarrow import parquet
from rich import box
from rich.table import Table
from rich.text import Text

from kdbench.console import counted
from kdbench.errors import UserError
from kdbench.report.results.records import is_collapsed, read_record
from kdbench.report.results.records import shown as shown_value
from kdbench.runs.completeness import incomplete_splits
from kdbench.runs.manifest import Manifest
from kdbench.runs.selection import selected_by, selection_split
from kdbench.runs.store import Result, Store, dev_score, has_teacher_model
from kdbench.schema import HOLDOUT, Metric
from kdbench.tasks.config import DataSpec
from kdbench.tasks.kinds.resampling import is_like_guessing, largest_class, score_guess

Metrics = dict[str, dict[str, float]]
Row = dict[str, str]
Guess = tuple[str, Metrics]  # a class, and the scores of always answering with it

_MOST_ROWS = 60  # of a longer sweep, the best
_FEW_DEV_ROWS = 100
_LONGEST_CLASS = 20


def comparison_tables(manifest: Manifest, store: Store, failed: Collection[str] = ()) -> Iterator[Table]:
    """Yields a table for each task of a sweep's finished students and their teachers."""
    by_task: dict[str, list[Result]] = defaultdict(list)
    for run_id in manifest.final_runs:
        if run_id not in failed and (result := store.run(run_id).result()):
            by_task[result["task"]].append(result)
    for task, results in by_task.items():
        shown = (
            results
            if len(results) <= _MOST_ROWS
            else sorted(results, key=selected_by, reverse=True)[:_MOST_ROWS]
        )
        teachers = {
            _teacher_name(result): _teacher_row(result, manifest) for result in shown if "teacher" in result
        }
        students = [_student_row(result, manifest) for result in shown]
        guess = _guess(shown, store)
        cut = f"The best {len(shown)} of {len(results)} students. " if len(shown) < len(results) else ""
        yield _table(
            task,
            cut
            + _caption(results)
            + _searches(manifest, shown)
            + _choices(shown, store, manifest)
            + _doubts(shown, store, guess),
            list(teachers.values()),
            [*students, *([_guess_row(guess, shown[0])] if guess else [])],
            manifest,
        )


def _table(task: str, caption: str, teachers: list[Row], students: list[Row], manifest: Manifest) -> Table:
    rows = [*students, *teachers]
    named = ["case"] if "case" in manifest.axes else []
    leading = [
        "run",
        *named,
        "method",
        *(key for key in manifest.axes if key not in ("method", "task", "case")),
    ]
    present = dict.fromkeys(column for row in rows for column in row)
    trailing = [column for column in ("of teacher", "training") if column in present]
    columns = [
        column
        for column in dict.fromkeys([*leading, *present])
        if column in present and column not in trailing
    ]
    # Text, so that brackets in a user's values are not read as rich's markup.
    table = Table(
        title=Text(task, "bold"),
        caption=Text(caption),
        box=box.SIMPLE_HEAD,
        title_justify="left",
        caption_justify="left",
    )
    for column in (*columns, *trailing):
        table.add_column(Text(column), justify="left" if column in leading else "right", overflow="fold")
    for row in (*teachers, *students):
        table.add_row(*(Text(row.get(column, "")) for column in (*columns, *trailing)))
    return table


def _student_row(result: Result, manifest: Manifest) -> Row:
    row = _settings(manifest, result["id"]) | {"run": result["id"], "method": result["method"]}
    row |= _size(result["model"]["layers"], result["parameters"]) | _scores(result["metrics"], result)
    if (
        teacher_score := result.get("teacher_metrics", {}).get("dev", {}).get(result["primary_metric"], 0)
    ) > 0:
        row["of teacher"] = f"{dev_score(result) / teacher_score:.1%}"
    minutes, seconds = divmod(round(result["train_seconds"]), 60)
    return row | {"training": f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"}


def _teacher_row(result: Result, manifest: Manifest) -> Row:
    teacher = result["teacher"]
    settings = {
        key: value for key, value in _settings(manifest, result["id"]).items() if key.startswith("teacher")
    }
    row = settings | {
        "run": teacher["run"] or ("(mean)" if "runs" in teacher else "(ready)"),
        "method": "teacher",
    }
    size = _size(teacher["layers"], teacher["parameters"]) if has_teacher_model(result) else {}
    return row | size | _scores(result["teacher_metrics"], result)


def _guess(results: list[Result], store: Store) -> Guess | None:
    """Returns dev's largest class with its scores, if the runs have classes and share their rows."""
    first = results[0]
    if not (classes := first.get("labels")) or len({result["data_digest"] for result in results}) > 1:
        return None
    with suppress(OSError, KeyError, ValueError, pa.ArrowException):
        labels = {
            split: parquet.read_table(store.run(first["id"]).predictions(split), columns=["label"])["label"]
            for split in first["metrics"]
        }
        largest = largest_class(labels["dev"], classes)
        # A metric of the user's own is not at hand here.
        known = {
            split: [name for name in first["metrics"][split] if name in get_args(Metric)] for split in labels
        }
        scores = {split: score_guess(largest, labels[split], classes, known[split]) for split in labels}
        return classes[largest], scores
    return None


def _guess_row(guess: Guess, result: Result) -> Row:
    return {"method": f"always {guess[0][:_LONGEST_CLASS]!r}"} | _scores(guess[1], result)


def _teacher_name(result: Result) -> str:
    return json.dumps([result["teacher"], result["teacher_metrics"]])


def _settings(manifest: Manifest, run_id: str) -> Row:
    return {key: shown_value(value) for key, value in manifest.settings[run_id].items() if key != "task"}


def _size(layers: int, parameters: int) -> Row:
    return {"layers": str(layers), "params": f"{parameters / 1e6:.1f}M"}


def _scores(metrics: Metrics, result: Result) -> Row:
    mark = "‡" * bool(incomplete_splits(result))
    return {
        f"{split.removeprefix('dev').strip('_')} {name}".strip(): f"{100 * value:.2f}{mark}"
        for split in metrics
        for name, value in metrics[split].items()
    }


def _caption(results: list[Result]) -> str:
    def rows(split: str) -> str:
        return " or ".join(f"{count:,}" for count in sorted({result["rows"][split] for result in results}))

    caption = f"Scores x 100 on {rows('dev')} dev rows, after training on {rows('train')}."
    if splits := dict.fromkeys(split for result in results for split in incomplete_splits(result)):
        caption += (
            f" ‡ Incomplete official splits: {', '.join(splits)}. Not comparable with published scores."
        )
    return caption


def _doubts(results: list[Result], store: Store, guess: Guess | None) -> str:
    """Returns warnings for the caption, where a score that looks like success may be none."""
    first = results[0]
    rows = first["rows"]["dev"]
    doubts = f" One dev row is worth {100 / rows:.1f} points." if rows < _FEW_DEV_ROWS else ""
    collapsed = sum(bool(is_collapsed(store.run(result["id"]))) for result in results)
    if collapsed:
        doubts += f" Collapsed, giving every row the same answer: {counted(collapsed, 'student')}."
    scores = [result.get("teacher_metrics", {}).get("dev", {}).get("accuracy") for result in results]
    if guess and None not in scores:
        share, kind = guess[1]["dev"].get("accuracy", 0), DataSpec.model_validate(first["data"]).task.kind
        if is_like_guessing(kind, max(scores), share, rows):
            doubts += (
                f" The teacher is not clearly better than the commonest label ({100 * share:.2f})."
                " More rows, a higher teacher.lr or longer training may help."
            )
    return doubts


def _choices(results: list[Result], store: Store, manifest: Manifest) -> str:
    """Returns a sentence on what the students' own scores chose, and on which split."""
    made: dict[str, dict[str, None]] = {}
    for result in results:
        with suppress(UserError):
            record = read_record(store.run(result["id"]), with_predictions=False)
            for what, split in record.choices().items():
                made.setdefault(split, {})[what] = None
    sentences = "".join(f" Chosen on {split}: {', '.join(chosen)}." for split, chosen in made.items())
    is_untouched = manifest.max_loss is None and all(HOLDOUT in result["metrics"] for result in results)
    return sentences + " Dev chose nothing." * is_untouched


def _searches(manifest: Manifest, results: list[Result]) -> str:
    counts = {
        stage.name: sorted({pick.tried for pick in stage.picks}) for stage in manifest.stages if stage.picks
    }
    tried = ", then ".join(f"{' or '.join(map(str, numbers))} in {name}" for name, numbers in counts.items())
    splits = " or ".join(dict.fromkeys(selection_split(result["metrics"]) for result in results))
    return f" Points tried for each pick, on {splits} and with other seeds: {tried}." if tried else ""
