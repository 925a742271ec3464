"""`kdbench prefetch`: gets what a sweep needs, for nodes without internet."""

import argparse
from collections.abc import Sequence

from kdbench.cli.flags import add_overrides
from kdbench.console import log
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.launch.command_line import read_overrides
from kdbench.sweep.planning.plan import plan


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "kdbench prefetch", description="Downloads and tokenises all that a sweep needs, and trains nothing."
    )
    add_overrides(parser)
    flags = parser.parse_intermixed_args(arguments)
    composer = ConfigComposer.open(flags.config_dir)
    planned = plan([*read_overrides(flags.overrides, composer, multirun=True), "dry_run=false"], composer)
    for warning in planned.warnings:
        log.warning(warning)

    from kdbench.sweep.launch.prefetch import prefetch

    for thing in prefetch(planned):
        log.info(f"Ready: {thing}")
    log.info(
        f"The sweep now runs with HF_HUB_OFFLINE=1, given {planned.store.root} and the Hugging Face cache."
    )
    return 0
