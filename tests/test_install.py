"""The built wheel works away from the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support.launching import ROOT

pytestmark = pytest.mark.slow


def test_the_wheel_runs_a_sweep_file_on_the_bundled_data(bench, tmp_path):
    def call(*command, **options):
        finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)  # by way of the sdist
    (wheel,) = tmp_path.glob("dist/*.whl")
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", wheel)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = call(sys.executable, "-c", "from kdbench.files import CONF; print(CONF)", env=installed)
    call(tmp_path / "site/bin/kdbench", "run", *bench.arguments("sweep=demo", "max_train=32"), env=installed)

    assert where.startswith(str(tmp_path / "site"))
    assert [run.result["method"] for run in bench.students()] == ["finetune", "kd", "ckd"]
