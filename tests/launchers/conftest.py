import signal
from contextlib import suppress

import pytest

from kdbench.startup import import_training
from tests.support.forking import ForkedLaunch


@pytest.fixture
def start(bench):
    """Starts a launch in the background. Whatever is left of it ends with the test."""
    import_training()
    launches = []

    def start(*overrides):
        launches.append(ForkedLaunch(bench, *overrides))
        return launches[-1]

    yield start
    for launch in launches:
        if launch.processes():
            with suppress(ProcessLookupError):
                launch.signal_all(signal.SIGKILL)
        launch.kill()


@pytest.fixture
def cases(tmp_path):
    """The overrides for a sweep of these cases, in their order."""

    def cases(**named):
        (tmp_path / "conf/sweep").mkdir(parents=True, exist_ok=True)
        lines = "".join(f"    {name}: {{{settings}}}\n" for name, settings in named.items())
        (tmp_path / "conf/sweep/cases.yaml").write_text(f"# @package _global_\nsweep:\n  cases:\n{lines}")
        return "sweep=cases", "--config-dir", tmp_path / "conf"

    return cases
