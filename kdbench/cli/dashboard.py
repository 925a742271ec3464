"""`kdbench dashboard`: a W&B workspace for a sweep."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml

from kdbench.cli.flags import absolute, add_store
from kdbench.console import log
from kdbench.errors import UserError, first_line
from kdbench.files import write_json
from kdbench.report.results.records import StoredRuns, read_store
from kdbench.runs.store import Store
from kdbench.runs.tracking import TrackingConfig, logged_in_wandb


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    store = Store(flags.output_dir)
    everything = read_store(store, [flags.sweep] if flags.sweep else [], flags.task)
    if not everything.sweeps:
        raise UserError(f"{store.root} has no sweep's manifest. Launch the sweep again, which writes it.")
    sweep = everything.sweeps[-1]
    of_sweep = everything.of_sweep(sweep)
    stored = _stored_config(of_sweep)
    entity, project = flags.entity or stored.entity, flags.project or stored.project
    wandb = (
        None
        if flags.json
        else logged_in_wandb(store.root, "Add --json FILE to see the workspace without W&B.")
    )

    from kdbench.report.dashboards.workspace import save, specification, views_of

    if not (views := views_of(sweep, of_sweep)):
        raise UserError(f"no student of the sweep {sweep.id} has finished yet.")
    if wandb is None:
        try:
            write_json(
                flags.json,
                {view.name: specification(view.workspace(entity or "-", project)) for view in views},
            )
        except OSError as error:
            raise UserError(f"cannot write {flags.json} ({error.strerror}).") from error
        log.info(f"Wrote {flags.json}. Nothing was saved to W&B.")
        return 0
    for view in views:
        try:
            entity = entity or _default_entity(wandb.Api())
            url = save(view.workspace(entity, project), store.sweep(sweep.id) / "dashboard.json")
        except Exception as error:  # of the network, of GraphQL, or of either library
            advice = "Check --entity and --project. If the runs were offline, `wandb sync` them first."
            raise UserError(f"W&B did not save the workspace: {first_line(error)}. {advice}") from error
        log.info(f"Saved {view.name}: {url}")
    return 0


def _default_entity(api: Any) -> str:
    """Returns the entity of a `wandb.init` that names none: WANDB_ENTITY, W&B's settings, or the default."""
    if entity := api.settings["entity"] or api.default_entity:
        return str(entity)
    raise UserError("the account has no default entity")


def _stored_config(stored: StoredRuns) -> TrackingConfig:
    for record in stored.entries.values():
        with suppress(KeyError):  # a teacher's config has none
            assert record.folder  # it is a store's
            return TrackingConfig(**yaml.safe_load(record.folder.config.read_bytes())["wandb"])
    return TrackingConfig()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kdbench dashboard", description="Saves W&B workspaces for a sweep.")
    add_store(parser)
    parser.add_argument("--sweep", metavar="NAME", help="by name or id (default: the latest)")
    parser.add_argument("--task", metavar="NAME", help="only this task")
    parser.add_argument("--entity", help="default: the runs' wandb.entity, WANDB_ENTITY, or else your own")
    parser.add_argument("--project", help="default: the runs' wandb.project")
    parser.add_argument("--json", type=absolute, metavar="FILE", help="write them here, and save nothing")
    return parser
