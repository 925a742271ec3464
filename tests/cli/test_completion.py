"""Tab completion, also in a real bash."""

import os
import pty
import select
import shutil
import subprocess
import sys

import pytest

from kdbench.cli import main
from kdbench.cli.completion import matches
from tests.support.launching import ROOT, until


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("kdbench run meth", ["method.", "method="]),
        ("kdbench run task=glue/s", ["task=glue/sst2", "task=glue/stsb"]),
        ("kdbench run -m method=kd,ck", ["method=kd,ckd"]),
        ("kdbench run -m method=kd,ckd lambda_w", ["lambda_wr="]),
        ("kdbench run lambda_w", []),
        ("kdbench run method=typo oops teacher.train.war", ["teacher.train.warmup="]),
        ("python launch.py dry_run=", ["dry_run=false", "dry_run=true"]),
        ("kdbench run task.train='open", []),
    ],
)
def test_keys_and_options(line, expected):
    assert matches(line) == expected


def test_an_unknown_shell_is_refused(bench):
    assert "for bash, zsh or fish" in bench.call("run", "-sc", "install=csh").err


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_without_importing_torch(tmp_path, capsys):
    program = tmp_path / "bin" / "kdbench"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -X importtime -m kdbench "$@" 2>> imports\n')
    program.chmod(0o755)
    (tmp_path / "my (2).csv").touch()
    assert main(["run", "-sc", "install=bash"]) == 0
    (tmp_path / "rc").write_text(capsys.readouterr().out)
    ours, theirs = pty.openpty()
    variables = {"PATH": f"{program.parent}:{os.defpath}", "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
    shell = subprocess.Popen(
        ["bash", "--rcfile", "rc", "-i"],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        cwd=tmp_path,
        env=variables | {"TERM": "dumb"},
        start_new_session=True,
    )
    try:
        until(lambda: select.select([ours], [], [], 0)[0])
        # Ctrl-A goes back to the start of the line, so that its words are printed instead of run.
        os.write(ours, b"kdbench run task=glue/ss\t task.train=my\t\x01printf '%s\\n' > words \nexit\n")
        shell.wait(120)
    finally:
        shell.kill()
        os.close(ours)
        os.close(theirs)
    assert (tmp_path / "words").read_text().splitlines()[2:] == ["task=glue/sst2", "task.train=my (2).csv"]
    imported = {line.rpartition("|")[2].strip() for line in (tmp_path / "imports").read_text().splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "transformers", "datasets"}
