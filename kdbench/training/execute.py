"""Does one run unless it is done, and records how it ended."""

import logging
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
import yaml

from kdbench.console import log, show_messages
from kdbench.errors import OUT_OF_MEMORY, UserError, first_line, storage_problem
from kdbench.files import write_text
from kdbench.runs.claims import ClaimedError, require_held
from kdbench.runs.completeness import incomplete_splits
from kdbench.runs.keeping import keep_the_best
from kdbench.runs.rungs import Rungs
from kdbench.runs.space import save_with_room
from kdbench.runs.store import Result, RunFolder, Store, dev_score, now
from kdbench.runs.tracking import Tracker, TrackingConfig, flatten, plain_key
from kdbench.terms.user_modules import allow_imports_from
from kdbench.training.distributed.group import ALONE, Group
from kdbench.training.pausing import unpause
from kdbench.training.run import train
from kdbench.training.setup import Setup
from kdbench.training.spec import RunSpec

_SUMMARY_KEYS = ("steps", "selected_epoch", "parameters", "train_seconds", "seconds", "primary_metric")


Team = Callable[[RunSpec], AbstractContextManager[Group]]  # starts a run's other ranks, and yields the group


def execute(spec: RunSpec, wait: bool = True, team: Team = lambda _: nullcontext(ALONE)) -> str | None:
    """Does the run unless it is done. Returns the cause if it failed, so that other runs go on.

    An interruption is raised. Without `wait`, so is ClaimedError if another process has the run.
    """
    show_messages()
    allow_imports_from(spec.context.import_paths)
    if spec.context.prepare_only:
        return _prepare(spec, team)
    store = Store(spec.context.output_dir)
    while not spec.is_done():  # another process, or an earlier start of this job, may have done it
        try:
            with store.claim(spec.id).held(wait) as lease:
                guard = partial(require_held, lease)
                return None if spec.is_done() else _execute_claimed(spec, store, guard, team)
        except ClaimedError:
            if not wait:
                raise
        except OSError as error:
            return storage_problem(error, store.root) or f"cannot write to {store.root} ({error.strerror})."
    return None


def follow(spec: RunSpec, group: Group) -> None:
    """Does the part of a later rank in a run that the first is executing. It records nothing."""
    if spec.context.prepare_only:
        with Setup.from_spec(spec, group):
            return
    silent = Tracker(TrackingConfig(mode="disabled"), spec.context.output_dir, spec.folder.path)
    train(spec, spec.folder, silent, lambda: None, group)


def _execute_claimed(spec: RunSpec, store: Store, guard: Callable[[], None], team: Team) -> str | None:
    folder = store.run(spec.id)
    if not (folder.path / "result.json").exists():
        unpause(spec)
    store.start(spec.id)
    with _logging_to(folder):
        log.info(f"\n{spec.role.capitalize()} run {spec.id}: {spec.context.label}")
        try:
            result = _attempt(spec, folder, guard, team)
        except ClaimedError:
            raise
        except Exception as error:
            return _record_failure(spec, store, error)
    if isinstance(result, Rungs):
        return None
    store.discard_replaced(spec.id)
    with suppress(OSError):
        keep_the_best(store, result)
    return None


def _prepare(spec: RunSpec, team: Team) -> str | None:
    log.info(f"\nPreparing what the students share: {spec.context.label}")
    try:
        with team(spec) as group, Setup.from_spec(spec, group) as setup:
            log.info(f"  {setup.cache_note or 'done'}")
    except Exception as error:  # each student will meet it too, and record it
        return first_line(error)
    return None


def _attempt(spec: RunSpec, folder: RunFolder, guard: Callable[[], None], team: Team) -> Result | Rungs:
    context = spec.context
    write_text(folder.config, yaml.safe_dump(context.config, sort_keys=False, allow_unicode=True))
    tracker = Tracker(context.wandb, context.output_dir, folder.path, **_tracked_as(spec))
    summary = None
    try:
        with team(spec) as group:
            result = train(spec, folder, tracker, guard, group)
        if isinstance(result, Rungs):
            summary = {"paused": True, "steps": result.step} | _rung_summary(result)
        else:
            save_with_room(Store(context.output_dir), folder, partial(folder.finish, result))
            record = Rungs.read(folder)
            summary = _summary(result) | ({"paused": False} | _rung_summary(record) if record else {})
    finally:
        tracker.finish(summary)
    return result


def _tracked_as(spec: RunSpec) -> dict[str, Any]:
    context, headline = spec.context, spec.headline()
    settings = {plain_key(key): value for key, value in context.settings.items()}
    # The label without the task and the seed, so that grouping by it averages over seeds alone.
    variant = re.sub(r" seed=\d+", "", context.label.replace(f" {spec.data.task.name}", "", 1))
    grouping = {"run_id": headline.pop("id"), "stage": context.stage, "variant": variant}
    return {
        "name": context.label,
        "group": context.group,
        "job_type": "search" if context.is_trial else spec.role,
        "tags": [spec.method[:64], spec.data.task.name[:64], spec.role],
        "config": flatten(context.config) | settings | grouping | headline,
    }


def _summary(result: Result) -> Result:
    """Returns the run's summary for W&B. The selected model's scores take the place of the last epoch's."""
    teacher = {"teacher": result["teacher_metrics"]} if "teacher_metrics" in result else {}
    summary = {**result["metrics"], **teacher, "score": dev_score(result)}
    if splits := incomplete_splits(result):
        summary["incomplete_splits"] = ", ".join(splits)
    return summary | {key: result[key] for key in _SUMMARY_KEYS}


def _rung_summary(record: Rungs) -> Result:
    losses = {f"{100 * share:g}%": loss for share, loss in record.losses.items() if loss is not None}
    return {"rung_loss": losses} if losses else {}


def cause_of(spec: RunSpec, error: Exception) -> str:
    """Returns what to tell the user of an error that has ended a run."""
    store, folder = Store(spec.context.output_dir), spec.folder
    cause = str(error).replace("Lower lr", "Lower teacher.lr") if spec.role == "teacher" else str(error)
    if _is_out_of_memory(error):
        cause = f"{OUT_OF_MEMORY}. Lower {'teacher.' * (spec.role == 'teacher')}batch_size or max_length."
    elif not isinstance(error, UserError) and (problem := storage_problem(error, store.root)):
        cause = problem
    elif not isinstance(error, UserError):
        cause = f"{type(error).__name__}: {first_line(error)} (the traceback is in {folder.path / 'run.log'})"
    return cause


def _record_failure(spec: RunSpec, store: Store, error: Exception) -> str:
    folder, trace, cause = store.run(spec.id), traceback.format_exc(), cause_of(spec, error)
    if store.replaced(spec.id).exists():
        cause += f" The result that it was to replace is in {store.replaced(spec.id)}."
    log.debug(trace)
    log.error(f"run {spec.id} failed: {cause}")
    with suppress(OSError):  # the cause may be a full disk
        folder.fail({**spec.headline(), "error": cause, "traceback": trace, "failed": now()})
    return cause


def _is_out_of_memory(error: Exception) -> bool:
    """Whether the error says that memory ran out.

    Only PyTorch's own GPU allocator has a class for it. The driver and cuBLAS say it in words.
    """
    in_words = re.search(r"out of memory|ALLOC_FAILED|can't allocate memory", str(error))
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and in_words is not None
    )


class _RunLog(logging.FileHandler):
    """A file handler that drops the lines that it cannot write: no run should fail for its log."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # from opening the file
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        pass


@contextmanager
def _logging_to(folder: RunFolder) -> Iterator[None]:
    handler = _RunLog(folder.path / "run.log", encoding="utf-8", errors="backslashreplace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        with suppress(OSError):
            handler.close()
