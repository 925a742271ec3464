"""The manual against the code."""

import re
import shlex

import pytest
import yaml
from omegaconf import OmegaConf
from pydantic import BaseModel

from kdbench.cli import main
from kdbench.files import CONF
from kdbench.runs.tracking import flatten
from kdbench.sweep.compose.config import Config
from kdbench.tasks.table.config import TableTask
from kdbench.terms.catalog import BUILT_IN
from kdbench.training.settings import TrainingConfig
from tests.support.launching import ROOT

PAGES = {
    path: path.read_text("utf-8") for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))
}
MANUAL = "\n".join(PAGES.values())
_JOINED = re.sub(r" *\\\n *", " ", MANUAL)
# At the start of a line in a block, or as inline code.
COMMANDS = sorted({*re.findall(r"(?:^|`)((?:python launch\.py|kdbench) [^`\n]+)", _JOINED, re.MULTILINE)})
LAUNCHES = [
    own for own in COMMANDS if re.match(r"(python launch.py|kdbench run) .*=", own) and "=NAME" not in own
]


def test_the_commands_are_found():
    assert "python launch.py -m method=ckd task=glue/sst2 lambda_wr=0.1,1,10" in LAUNCHES
    assert len(LAUNCHES) > 15


@pytest.mark.slow
@pytest.mark.parametrize("command", LAUNCHES)
def test_every_launch_can_be_planned(command, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(
        "kdbench.sweep.planning.describe.describe_costs", lambda *_: []
    )  # it times the machine
    monkeypatch.chdir(tmp_path)
    rows = (f"review number {row},{['good', 'bad'][row % 2]}" for row in range(40))
    (tmp_path / "reviews.csv").write_text("\n".join(["text,label", *rows]))
    for name, content in re.findall(r"`(mine/[\w/.]+)`:\n\n```\w+\n(.*?)```", MANUAL, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    status = main(["run", *shlex.split(command, comments=True)[2:], "dry_run=true"])
    assert status == 0, capsys.readouterr().err


def test_every_other_command_has_the_flags_that_it_is_shown_with(capsys):
    flags = {}
    for command in COMMANDS:
        if (words := re.match(r"kdbench (\w+)( --| [A-Z\[]|$)", command)) and words[1] != "run":
            flags.setdefault(words[1], set()).update(re.findall(r"--[\w-]+", command))
    assert flags.keys() >= {"report", "analyze", "export", "bench"}
    for name, shown in flags.items():
        with pytest.raises(SystemExit, match="0"):
            main([name, "--help"])
        assert shown <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def keys_of(schema, prefix=""):
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"


def test_every_key_group_and_term_is_in_the_manual():
    # The teacher's training has the student's keys.
    keys = (
        {*keys_of(Config), *keys_of(TableTask, "task.")}
        - set(keys_of(TrainingConfig, "teacher."))
        - {"method.name"}
    )
    options = {
        path.stem
        for group in ("method", "teacher", "student", "hardware")
        for path in CONF.glob(f"{group}/*.yaml")
    }
    named = {word for code in re.findall(r"`([^`\n]+)`", MANUAL) for word in re.findall(r"[\w.]+", code)}
    for prefix, table in re.findall(r"\| `(\w+\.)` \|((?:.*\|\n)+)", MANUAL):  # its header holds the prefix
        named |= {prefix + key for key in re.findall(r"`(\w+)`", table)}
    assert " ".join(sorted({*keys, *options, *BUILT_IN} - named)) == ""


def test_the_reference_gives_each_keys_true_default():
    defaults = flatten(OmegaConf.to_container(OmegaConf.load(CONF / "config.yaml")))
    tables = re.findall(r"\| Key \| Default \|.*\n.*\n((?:\|.*\n)+)", PAGES[ROOT / "docs/config.md"])
    checked = 0
    for row in "".join(tables).splitlines():
        keys, values = (cell.replace("`", "").split(", ") for cell in row.strip("| ").split(" | ")[:2])
        for key, value in zip(keys, values * (len(keys) // len(values)), strict=False):
            if "${" not in str(defaults[key]):
                assert defaults[key] == OmegaConf.from_dotlist([f"value={value}"]).value, key
                checked += 1
    assert checked > 30


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), (page, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
                assert anchor in (re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)


def test_the_citation_has_the_packages_version():
    version = yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"]
    assert f'version = "{version}"' in (ROOT / "pyproject.toml").read_text()
