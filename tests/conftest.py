import gc
import os
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import kdbench.shipping  # noqa: F401  (so that ONNX Runtime stays silent when a test imports it first)
from kdbench.launchers import fork_server, local
from kdbench.launchers.ranks import team
from kdbench.startup import import_training
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.training.backend import matmul
from tests.support import tiny
from tests.support.forking import ForkedLaunch
from tests.support.launching import Bench, open_composer

REAL_DATA = os.getenv("KDBENCH_DATA")


def pytest_configure():
    # A shell starts its background jobs deaf to Ctrl-C, which the launches under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(100_000)  # by default a seventh of the time goes on scanning the libraries' objects


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test sees the developer's store, data or W&B account."""
    for name in list(os.environ):
        if name.startswith(("KDBENCH_", "WANDB_", "WORLD_SIZE")) and name != "WANDB_SERVICE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(ConfigComposer, "open", open_composer)
    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("highest")


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("set KDBENCH_DATA to a folder with GLUE's files")
    return Path(REAL_DATA)


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    root = tmp_path_factory.mktemp("toys")
    return SimpleNamespace(
        data=tiny.write_squad(tiny.write_glue(root / "data")),
        teacher=tiny.save_encoder(root / "teacher", layers=4),
        student=tiny.save_encoder(root / "student", layers=2, seed=1),
        narrow=tiny.save_encoder(root / "narrow", layers=2, width=16, heads=2, seed=2),
        ready=tiny.save_fine_tuned(root / "ready", ["negative", "positive"]),
    )


@pytest.fixture
def ready(toys):
    """The overrides for a teacher that needs no training."""
    return "teacher=ready", f"teacher.checkpoint={toys.ready}"


@pytest.fixture
def onednn_at_any_width(monkeypatch):
    if not matmul.onednn_pays():
        pytest.skip("oneDNN is used on AMD's Zen 4 and later only")
    monkeypatch.setattr(matmul, "_NARROWEST", 0)


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """Holds the runs that have the term Gate, until the file is removed."""
    path = tmp_path / "gate"
    path.touch()
    monkeypatch.setenv("GATE", str(path))
    yield SimpleNamespace(
        open=lambda: path.unlink(missing_ok=True), arrivals=lambda: len(list(tmp_path.glob("gate-*")))
    )
    path.unlink(missing_ok=True)


@pytest.fixture
def bench(toys, tmp_path, capsys):
    defaults = [
        f"data_dir={toys.data}",
        f"teacher.checkpoint={toys.teacher}",
        f"student.checkpoint={toys.student}",
        "student.layers=null",
        "teacher.epochs=1",
        "teacher.lr=1e-3",
        "teacher.batch_size=16",
        "epochs=1",
        "batch_size=16",
        "max_length=32",
        "hardware.device=cpu",
        "hardware.threads=1",
        "wandb.mode=disabled",
        "report.enabled=false",
    ]
    return Bench(tmp_path / "outputs", defaults, capsys)


@pytest.fixture
def start(bench):
    """Starts a launch in the background. Whatever is left of it ends with the test."""
    import_training()
    launches = []

    def start(*overrides, **options):
        launches.append(ForkedLaunch(bench, *overrides, **options))
        return launches[-1]

    yield start
    for launch in launches:
        if launch.processes():
            with suppress(ProcessLookupError):
                launch.signal_all(signal.SIGKILL)
        launch.kill()


@pytest.fixture
def warm(monkeypatch):
    """The fork server is a copy of this process, as it is of a SLURM job's, and so imports nothing."""
    for module in (local, team):
        monkeypatch.setattr(
            module, "ForkServer", lambda environment, **_: fork_server.ForkServer(environment, True)
        )
