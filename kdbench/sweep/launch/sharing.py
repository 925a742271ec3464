"""Which students share work that is better done once, before any of them starts."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from kdbench.digests import digest_values
from kdbench.terms.catalog import summary_identity
from kdbench.training.spec import RunSpec
from kdbench.training.steps.catalog import build_step


def preparations(students: Iterable[RunSpec], begun: Collection[str]) -> list[RunSpec]:
    """Returns one cache-filling job for each set of students with the same rows and summaries.

    A lone student needs none, and nor does a set of which one is in `begun`.
    """
    groups: dict[str, list[RunSpec]] = defaultdict(list)
    summaries: dict[str, object] = {}
    for spec in students:
        term_summaries = []
        if spec.teacher and spec.context.cache.enabled and not build_step(spec.step).trains_teacher:
            for term in spec.terms.values():
                if (name := term.model_dump_json(include={"target", "options"})) not in summaries:
                    built = term.build()
                    summaries[name] = built.needs.teacher and (
                        built.needs.layers,
                        summary_identity(built, term.options),
                    )
                term_summaries.append(summaries[name])
        if any(term_summaries) or spec.augmentation or spec.unlabeled or spec.model.cut:
            rows = (
                spec.data_digest,
                spec.unlabeled and spec.unlabeled.digest,
                spec.augmentation and spec.augmentation.identity(),
            )
            teacher = (
                spec.teacher and spec.teacher.identity(),
                spec.context.hardware.precision,
                spec.context.speed.onednn,
            )
            form = (
                spec.training.max_length,
                spec.padding,
                spec.model.source and spec.model.source.version,
                spec.model.form,
            )
            groups[
                digest_values(
                    rows, teacher, form, sorted({repr(summary) for summary in term_summaries if summary})
                )
            ].append(spec)
    return [
        first.with_context(prepare_only=True, label=f"{first.method} {first.data.task.name}")
        for first, *others in groups.values()
        if others and not any(spec.id in begun for spec in (first, *others))
    ]
