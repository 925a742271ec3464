"""A plan in words."""

from collections import Counter
from collections.abc import Iterator

from kdbench.console import counted
from kdbench.sweep.plan import Plan
from kdbench.sweep.reuse import PlannedRun
from kdbench.training.objective import formula

_MOST_LISTED = 30


def describe(plan: Plan) -> Iterator[str]:
    """A dry run also gives each run's objective, and the checks that it had to skip."""
    yield f"Plan {plan.name} in {plan.store.root}"
    yield from (f"  {note}" for note in plan.notes)
    for role, runs in (("teacher", plan.teachers), ("student", plan.students)):
        if runs:
            # "1 student runs" stays as it is, for the scripts that read this line.
            states = "" if plan.skipped else f": {_states(runs)}"
            yield (
                f"{len(runs)} {role} runs{states}"
                if role == "student"
                else f"{counted(len(runs), 'teacher run')}{states}"
            )
        for run in runs[:_MOST_LISTED] if plan.dry_run else ():
            known = "" if plan.skipped else f"{run.spec.id}  {run.state:<6}  "
            yield f"  {known}{run.spec.context.label}"
            if role == "student":
                yield f"      {formula(run.spec.terms)}"
        if plan.dry_run and len(runs) > _MOST_LISTED:
            yield f"  and {len(runs) - _MOST_LISTED} more"
    if plan.skipped:
        yield "Skipped checks, without which the runs' ids are not known:"
        yield from (f"  {check}" for check in plan.skipped)


def _states(runs: list[PlannedRun]) -> str:
    words = {"resume": "to resume", "retry": "to retry", "redo": "to redo"}
    return ", ".join(
        f"{count} {words.get(state, state)}" for state, count in Counter(run.state for run in runs).items()
    )
