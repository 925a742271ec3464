"""A plan in words."""

from collections import Counter
from collections.abc import Iterator

from kdbench.console import counted
from kdbench.sweep.planning.estimate import describe_costs
from kdbench.sweep.planning.plan import Plan, Stage
from kdbench.sweep.planning.reuse import PlannedRun
from kdbench.training.objective import formula

_MOST_LISTED = 30


def describe(plan: Plan) -> Iterator[str]:
    """Yields the lines that describe a plan.

    A dry run also gives each run's objective, the costs, and the checks that it had to skip.
    """
    yield f"Plan {plan.name} in {plan.store.root}"
    yield from (f"  {note}" for note in plan.notes)
    seen: set[str] = set()
    for stage in plan.stages:
        yield from describe_stage(stage, plan, is_known=not stage.awaits_picks, seen=seen)
    if plan.dry_run:
        yield from describe_costs(plan)
    if plan.skipped:
        yield "Skipped checks, without which the runs' ids are not known:"
        yield from (f"  {check}" for check in plan.skipped)


def describe_stage(
    stage: Stage, plan: Plan, is_known: bool = True, seen: set[str] | None = None
) -> Iterator[str]:
    """Yields the lines that describe one stage.

    `is_known` is False while it awaits picks. `seen` gathers the teachers that have been listed.
    """
    spec, has_ids, seen = stage.spec, is_known and not plan.skipped, set() if seen is None else seen
    if len(plan.stages) > 1:
        trials = Counter[object]()
        for contest in stage.contests:
            trials[contest.search] += (contest.trials or 0) * len(contest.first)
        sizes = sorted(
            {trials[search] or len(members) for search, members in stage.members.items() if members}
        )
        among = f" among {' to '.join(map(str, dict.fromkeys([sizes[0], sizes[-1]])))} each" if sizes else ""
        picks = counted(sum(map(bool, stage.members.values())), "pick")
        searches = "" if not spec.picks else f", with {picks}{among}" if sizes else ", with nothing to search"
        yield f"Stage {spec.name}{searches}{'' if is_known else ', after the picks'}"
    teachers = [run for run in stage.teachers if run.spec.id not in seen]
    seen.update(run.spec.id for run in teachers)
    for role, runs in (("teacher", teachers), ("student", stage.students)):
        if not runs:
            continue
        if stage.trial_runs and role == spec.trains:  # the planned runs only stand in for them
            yield f"{stage.trial_runs} {role} runs, as the search proposes them"
            continue
        # "1 student runs" stays as it is, for the scripts that read this line.
        number = f"{len(runs)} student runs" if role == "student" else counted(len(runs), "teacher run")
        yield f"{number}: {_states(runs)}" if has_ids else number
        if plan.dry_run and is_known:
            for run in runs[:_MOST_LISTED]:
                yield f"  {f'{run.spec.id}  {run.state:<6}  ' if has_ids else ''}{run.spec.context.label}"
                if role == "student":
                    yield f"      {formula(run.spec.terms)}"
            if len(runs) > _MOST_LISTED:
                yield f"  and {len(runs) - _MOST_LISTED} more"


def _states(runs: list[PlannedRun]) -> str:
    words = {"resume": "to resume", "retry": "to retry", "redo": "to redo"}
    return ", ".join(
        f"{count} {words.get(state, state)}" for state, count in Counter(run.state for run in runs).items()
    )
