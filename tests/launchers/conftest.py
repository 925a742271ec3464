import pytest


@pytest.fixture
def cases(tmp_path):
    """The overrides for a sweep of these cases, in their order."""

    def cases(**named):
        (tmp_path / "conf/sweep").mkdir(parents=True, exist_ok=True)
        lines = "".join(f"    {name}: {{{settings}}}\n" for name, settings in named.items())
        (tmp_path / "conf/sweep/cases.yaml").write_text(f"# @package _global_\nsweep:\n  cases:\n{lines}")
        return "sweep=cases", "--config-dir", tmp_path / "conf"

    return cases
