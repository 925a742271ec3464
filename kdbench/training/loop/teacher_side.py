"""Trains the parameters that a term applies to the teacher's features alone, such as a projection of them.

That side of a term has no gradient by default: `summarize` runs without one, and the losses detach their
second argument. Many terms rely on that, so it is lifted only where a parameter would never move otherwise.
"""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from kdbench.console import log
from kdbench.terms.buffers import remember_buffers
from kdbench.terms.catalog import is_foreign
from kdbench.terms.weighted import WeightedTerm
from kdbench.training.distributed.group import ALONE, Group

Evaluation = tuple[Tensor, dict[str, Tensor]]  # the loss, and each term's value


def evaluate_first_batch(
    terms: list[WeightedTerm], phase: str | None, evaluate: Callable[[], Evaluation], group: Group = ALONE
) -> Evaluation:
    """Returns `evaluate()`, after setting `trains_teacher_side` in those of `terms` that need it.

    `evaluate` reads `terms`, and makes the same draws each time. It runs once if all parameters are reached.
    Else the terms' buffers still count one pass, since a resumed run comes here again.
    """
    # kdbench's own terms have none on that side.
    owners = [
        n for n, term in enumerate(terms) if term.weight and term.phase == phase and is_foreign(term.module)
    ]
    restore = remember_buffers(terms[n] for n in owners)
    evaluation = evaluate()
    idle = {n: names for n in owners if (names := _unreached(terms[n], evaluation[0], group))}
    if not idle:
        return evaluation
    for n in idle:
        terms[n] = replace(terms[n], trains_teacher_side=True)
    del evaluation  # with its graph, which is as large as the next
    restore()
    loss = evaluate()[0]
    for n, before in idle.items():
        after = _unreached(terms[n], loss, group)
        terms[n] = replace(terms[n], trains_teacher_side=after != before)
        if after:
            log.warning(
                f"the first batch gives no gradient to {', '.join(after)} of the term {terms[n].name}. A "
                "parameter that is detached or unused stays at its start. If you mean that, make it a buffer "
                "or set its requires_grad to False."
            )
    del loss
    restore()
    return evaluate()


def _unreached(term: WeightedTerm, loss: Tensor, group: Group) -> list[str]:
    """Returns the names of the term's trainable parameters that are in no rank's graph of `loss`."""
    names = {id(weight): name for name, weight in term.module.named_parameters() if weight.requires_grad}
    pending, seen = [loss.grad_fn], set()
    while pending and names:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            names.pop(id(getattr(node, "variable", None)), None)
            pending += [earlier for earlier, _ in node.next_functions]
    by_rank = group.gather(list(names.values()))
    return [name for name in names.values() if all(name in theirs for theirs in by_rank)]
