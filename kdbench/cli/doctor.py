"""`kdbench doctor`: checks the machine or the cluster that a sweep is meant for."""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from kdbench.cli.flags import add_overrides
from kdbench.cli.tables import plain_table, show
from kdbench.console import counted, log
from kdbench.files import write_json
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.launch.command_line import read_overrides
from kdbench.sweep.planning.plan import plan


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "kdbench doctor",
        description="Trains a tiny model through a sweep's launcher, and checks the machine that it gets.",
    )
    add_overrides(parser)
    flags = parser.parse_intermixed_args(arguments)
    composer = ConfigComposer.open(flags.config_dir)
    overrides = read_overrides(flags.overrides, composer, multirun=True)
    planned = plan([*overrides, "dry_run=true"], composer)
    for warning in planned.warnings:
        log.warning(warning)

    from kdbench.doctor.trial import examine_sweep
    from kdbench.training.backend.devices import library_versions

    home = planned.store.root / "doctor"
    home.mkdir(exist_ok=True)
    folder = Path(mkdtemp(dir=home))
    findings = examine_sweep(planned, overrides, composer, folder)
    record = {"overrides": overrides, "versions": library_versions()}
    write_json(home / "report.json", record | {"findings": [finding.model_dump() for finding in findings]})

    rows = [
        [finding.check, finding.verdict.replace("failed", "FAILED"), finding.detail] for finding in findings
    ]
    show(plain_table(["check", "result", "found"], rows, text_columns=3))
    for note in (finding for finding in findings if finding.verdict == "note"):
        log.info(f"Note on {note.check}: {note.detail}. {note.remedy}")
    if not (failed := [finding for finding in findings if finding.verdict == "failed"]):
        shutil.rmtree(folder, ignore_errors=True)
        log.info(f"No check failed. The findings are in {home / 'report.json'}")
        return 0
    remedies = "".join(
        f"\n  {finding.check}: {finding.detail.rstrip('.')}. {finding.remedy}" for finding in failed
    )
    log.error(f"{counted(len(failed), 'check')} failed.{remedies}\nA bug report needs {home / 'report.json'}")
    return 1
