import json
import shutil
import subprocess

import pytest

from kdbench.training.backend.commit import source_commit


def git(root, *words):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *words], cwd=root, text=True).strip()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_checkout_gives_its_commit_and_marks_uncommitted_changes(tmp_path):
    package = tmp_path / "kdbench"
    package.mkdir()
    (package / "__init__.py").write_text("")
    git(tmp_path, "init", "-q")
    assert source_commit(package) is None
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "Start")
    head = git(tmp_path, "rev-parse", "HEAD")
    (tmp_path / "train.csv").write_text("")
    assert source_commit(package) == head
    (package / "__init__.py").write_text("x = 1")
    assert source_commit(package) == f"{head}-dirty"

    within_a_users_project = tmp_path / ".venv" / "kdbench"
    within_a_users_project.mkdir(parents=True)
    assert source_commit(within_a_users_project) is None


@pytest.mark.parametrize(
    ("origin", "commit"),
    [({"vcs_info": {"vcs": "git", "commit_id": "ab12"}}, "ab12"), ({"dir_info": {}}, None)],
)
def test_an_installation_gives_the_commit_that_pip_recorded(tmp_path, origin, commit):
    record = tmp_path / "kdbench-1.0.dist-info"
    record.mkdir()
    (record / "direct_url.json").write_text(json.dumps(origin))
    assert source_commit(tmp_path / "kdbench") == commit
