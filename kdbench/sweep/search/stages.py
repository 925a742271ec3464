"""Builds stages and their grids from overrides and sweep files. Later wins: file, preset, command line."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kdbench.errors import UserError, did_you_mean
from kdbench.escaping import override
from kdbench.sweep.compose.axes import PARAMS, Axis, command_line_axes, group_overrides, param_axes
from kdbench.sweep.compose.composer import ConfigComposer, RawConfig
from kdbench.sweep.compose.knobs import references
from kdbench.sweep.compose.points import Choice, Point
from kdbench.sweep.search.additions import Additions
from kdbench.sweep.search.grid import (
    AnyAxis,
    Grid,
    GridExpander,
    combinations,
    plain_axes,
    unsearched_interval,
)
from kdbench.sweep.search.merging import keys_of, merged, without
from kdbench.sweep.search.searches import Search, StageSpec
from kdbench.sweep.search.size import Extent, require_within_limit
from kdbench.sweep.search.strategy import Strategy
from kdbench.sweep.search.sweep_file import Section, read_axes, read_options, read_section

SEARCH_SEED = 1000


@dataclass(frozen=True)
class _Case:
    """One case of one sweep file, before its searches are built."""

    extent: Extent
    section: Section
    prefix: str = ""  # of its stages' names


@dataclass
class SweepSpec:
    """The stages of a sweep in order, as its overrides and sweep files define them."""

    composer: ConfigComposer
    stages: dict[str, StageSpec] = field(default_factory=dict)
    max_loss: float | None = None
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def from_overrides(cls, overrides: Sequence[str], composer: ConfigComposer) -> "SweepSpec":
        axes, sweep = command_line_axes(overrides, composer), cls(composer)
        for axis in axes:
            is_single = axis.key == "budget" or (axis.key.startswith("sweep.") and axis.key != "sweep.add")
            if len(axis.values) > 1 and is_single:
                raise UserError(f"{axis.key} cannot be swept. Give it one value.")
        files = [axis for axis in axes if axis.key in ("sweep", "preset")]
        given = [axis for axis in axes if axis not in files]
        cases = [case for chosen in combinations(files) for case in sweep._read_file(chosen, given)]
        if len({grid.strategy for case in cases for grid in case.extent.grids}) > 1:
            raise UserError("sweep: these files search in different ways. Run them one by one.")
        require_within_limit([case.extent for case in cases], composer)
        for case in cases:
            sweep._add(case)
        return sweep

    def first_points(self) -> dict[Search, list[Point]]:
        """Returns each search's checked points, with its parents' first ones standing in for their picks."""
        expander, points = GridExpander(self.composer), {}
        picks: dict[Search, Sequence[Choice]] = {}
        for search in (search for stage in self.stages.values() for search in stage.searches):
            points[search] = search.points(picks, expander)
            picks[search] = search.searched(points[search][0])
        for stage in self.stages.values():
            stage.sources = {
                search: {source for point in points[search] for source in search.named_in(point).values()}
                for search in stage.searches
            }
        named = {source for stage in self.stages.values() for own in stage.sources.values() for source in own}
        for stage in self.stages.values():
            stage.named = named.intersection(stage.searches)
        expander.check()
        _check_seeds(list(self.stages.values()), points)
        return points

    def _read_file(self, files: tuple[Choice, ...], given: list[Axis]) -> Iterator[_Case]:
        names = {axis.key: name for axis, name in files}
        sweep, preset = (
            self.composer.read(f"{key}/{names[key]}") if names.get(key) else {} for key in ("sweep", "preset")
        )
        file = f"sweeps/{names['sweep']}.yaml" if names.get("sweep") else "the command line"
        options = read_options([axis for axis in given if axis.root == "sweep"])
        content = sweep.get("sweep") or {}
        section = read_section(content | options if isinstance(content, dict) else content, file)
        max_loss = options.get("max_loss", section.max_loss)
        self.max_loss = self.max_loss if max_loss is None else max_loss
        params = self._file_params(files, given, _set_by(preset))
        given = [*params, *given] if options.get("grid", True) else given
        additions = Additions(self.composer, file)
        section, given = additions.apply(section, given)
        self.warnings += additions.warnings
        case_axis = _case_axis(section, given, file)
        given = [axis for axis in given if axis.root not in ("sweep", "case")]

        def read(entries: dict[str, Any], location: str) -> list[AnyAxis]:
            return without(list(read_axes(entries, location, section, self.composer)), _set_by(preset))

        common = read(section.axes, file)
        stages = {name: read(stage.axes, f"{file}, stage {name}") for name, stage in section.stages.items()}
        fixed = {
            name: list(read_axes(stage.fixed, f"{file}, stage {name}", section, self.composer))
            for name, stage in section.stages.items()
        }
        is_simple = (
            not (section.cases or section.stages)
            and section.grid
            and all(isinstance(axis, Axis) and not axis.members for axis in common)
        )
        blank = Grid(
            files,
            frozenset({*sweep, *preset}),
            (),
            stands_alone=is_simple,
            strategy=section.part(Strategy),
            file_knobs=frozenset(references(content)),
        )
        for case, overrides in _chosen_cases(section, case_axis, given):
            case_axes = read(section.cases[case], f"{file}, case {case}") if case else []
            grid = replace(
                blank, axes=merged(common, case_axes), pinned=[(case_axis, case)] if case_axis else []
            )
            if stages:
                prefix = (
                    f"{names['sweep']} "
                    if any(len(axis.values) > 1 for axis, _ in files if axis.key == "sweep")
                    else ""
                )
                yield _Case(_staged(grid, stages, fixed, overrides), section, prefix)
            else:
                yield _Case(Extent([replace(grid, axes=merged(grid.axes, overrides))]), section)

    def _file_params(self, files: tuple[Choice, ...], given: list[Axis], in_preset: set[str]) -> list[Axis]:
        """Returns the axes that any chosen file sets in `hydra.sweeper.params`, unless they are replaced."""
        chosen = [replace(axis, values=(name,)) for axis, name in files]
        hydra = self.composer.sections(group_overrides([*chosen, *given]))["hydra"]
        axes = param_axes(hydra["sweeper"].get("params"), self.composer)
        for axis in axes:
            if axis.root in ("sweep", "preset"):
                raise UserError(f"{PARAMS}: a file cannot set {axis.key} there. Give it on the command line.")
        taken = in_preset | {axis.key for axis in given}
        return [replace(axis, file=PARAMS) for axis in axes if axis.key not in taken]

    def _add(self, case: _Case) -> None:
        section, grids = case.section, case.extent.grids
        if not section.stages:
            self.stages.setdefault("students", StageSpec("students")).searches.append(Search(grids[0], {}))
            return
        last = list(section.stages)[-1]
        for pinned in self._groups(grids[0], list(case.extent.outer)):
            group = {axis.key: value for axis, value in pinned if len(axis.values) > 1 or axis.key == "case"}
            searches: dict[str, Search] = {}
            for (name, stage), grid in zip(section.stages.items(), grids, strict=True):
                parents = tuple(searches[parent] for parent in section.parents(name))
                searches[name] = Search(
                    replace(grid, pinned=pinned), group, parents, len(searches), dict(searches)
                )
                picks = name != last or stage.trains == "teacher"
                spec = StageSpec(case.prefix + name, stage.trains, picks)
                self.stages.setdefault(spec.name, spec).searches.append(searches[name])

    def _groups(self, grid: Grid, axes: list[AnyAxis]) -> Iterator[tuple[Choice, ...]]:
        """Yields each combination of the axes outside the stages."""
        for groups in combinations([axis for axis in axes if isinstance(axis, Axis) and axis.is_group]):
            options = GridExpander(self.composer).compose((*grid.files, *groups))[1]
            known = options | {axis.key: value for axis, value in grid.pinned}
            for axis in (axis for axis in plain_axes(axes, known) if axis.interval):
                raise unsearched_interval(axis, grid.strategy)
            for values in combinations(plain_axes(axes, known)):
                yield *grid.pinned, *groups, *values


def expand(overrides: Sequence[str], composer: ConfigComposer) -> list[Point]:
    """Returns the points of all stages, with stand-ins for the picks."""
    return [
        point
        for points in SweepSpec.from_overrides(overrides, composer).first_points().values()
        for point in points
    ]


def _staged(
    grid: Grid, stages: dict[str, list[AnyAxis]], fixed: dict[str, list[AnyAxis]], given: list[Axis]
) -> Extent:
    """Deals the command line's axes to the stages that search their keys. The rest stay outside.

    A stage's `fixed` axes win over all others.
    """
    last = list(stages)[-1]
    searched = {key for axes in stages.values() for axis in axes for key in keys_of(axis)}
    seeds = [axis for axis in (*merged(grid.axes, stages[last]), *given) if axis.key == "seed"][-1:]
    inner = [
        axis
        for axis in given
        if axis.key in searched and len(axis.values) > 1 and not axis.is_group and axis.key != "seed"
    ]
    outer = [axis for axis in given if axis not in inner and axis.key != "seed"]
    stage_axes: dict[str, list[AnyAxis]] = {}
    for name, axes in stages.items():
        has = {key for axis in axes for key in keys_of(axis)}
        if name == last:  # it takes the pick of a list that an earlier stage searches
            earlier = {key for dealt in stage_axes.values() for axis in dealt for key in keys_of(axis)}
            axes, has = without(axes, {axis.key for axis in inner} & earlier), has - earlier
        axes = merged(
            without(axes, {axis.key for axis in outer}), [axis for axis in inner if axis.key in has]
        )
        fallback = [Axis("seed", (SEARCH_SEED,), is_group=False, file="the search")]
        stage_axes[name] = merged(axes, seeds) if name == last else merged(fallback, axes)

    grids = [
        replace(grid, axes=merged(axes, fixed[name]), is_sampled=name != last or len(stages) == 1)
        for name, axes in stage_axes.items()
    ]
    return Extent(grids, without(merged(grid.axes, outer), {"seed"}))


def _case_axis(section: Section, given: list[Axis], file: str) -> Axis | None:
    requested = next((axis for axis in given if axis.key == "case"), None)
    for name in requested.values if requested else ():
        if str(name) not in section.cases:
            known = f"Choose from {', '.join(section.cases)}." if section.cases else "The sweep has no cases."
            raise UserError(
                f"{override('case', name)}: there is no such case."
                f"{did_you_mean(str(name), section.cases)} {known}"
            )
    names = tuple(map(str, requested.values if requested else section.cases))
    return Axis("case", names, is_group=False, file=file) if names else None


def _chosen_cases(
    section: Section, cases: Axis | None, given: list[Axis]
) -> list[tuple[str | None, list[Axis]]]:
    """Returns the cases to run, each with its overrides.

    `method=` chooses among cases that name their method, lest they be misnamed.
    """
    requested = next((axis for axis in given if axis.key == "method"), None)
    chosen: list[tuple[str | None, list[Axis]]] = []
    for case in cases.values if cases else [None]:
        method = section.cases[case].get("method") if case else None
        if requested is None or not isinstance(method, str):
            chosen.append((case, given))
        elif method in requested.values:
            chosen.append((case, [axis for axis in given if axis is not requested]))
    if not chosen:
        raise UserError(
            f"{requested}: no case has that method. Choose with case= from {', '.join(section.cases)}."
        )
    return chosen


def _check_seeds(stages: list[StageSpec], points: Mapping[Search, list[Point]]) -> None:
    def seeds(stage: StageSpec) -> set[str]:
        return {str(point.tree["seed"]) for search in stage.searches for point in points[search]}

    final = {
        seed for stage in stages if not stage.picks and stage.searches[0].parents for seed in seeds(stage)
    }
    for stage in (stage for stage in stages if stage.picks):
        if shared := seeds(stage) & final:
            raise UserError(
                f"seed={min(shared)}: the stage {stage.name} searches with that seed, so a final score with "
                "it would be the maximum that was picked. Choose other seeds."
            )


def _set_by(entries: RawConfig, inside: str = "") -> set[str]:
    """Returns the keys that a file sets, and the groups that it picks."""
    nested = {name: value for name, value in entries.items() if isinstance(value, dict)}
    keys = {f"{inside}{name}" for name in entries.keys() - nested.keys()}
    return keys.union(*(_set_by(value, f"{inside}{name}.") for name, value in nested.items()))
