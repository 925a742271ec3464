"""The key reference in docs/config.md against the schemas and the composed config."""

import re
from collections import Counter
from typing import get_args, get_origin

import pytest
from omegaconf import OmegaConf
from pydantic import BaseModel

from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.config import Config
from kdbench.sweep.search.sweep_file import Section
from kdbench.tasks.config import TaskConfig
from kdbench.tasks.table.config import TableTask
from tests.support.launching import ROOT

REQUIRED = "Required"
# Each of these headings describes one form of `task`. All others together describe the rest of the config.
TABLES, TASK_FILES, REST = "Tables", "Task files", "the rest"


def schema_defaults(schema, prefix=""):
    """Yields each key with its field's default. `NAME` stands for the keys of a dict of sections."""
    for name, field in schema.model_fields.items():
        key = prefix + (field.alias or name)
        if key == "task":
            continue
        members = (field.annotation, *get_args(field.annotation))
        sections = [kind for kind in members if isinstance(kind, type) and issubclass(kind, BaseModel)]
        if sections and key != "task.tables":  # planning fills that in, so no user sets its keys
            is_named = get_origin(field.annotation) is dict
            yield from schema_defaults(sections[0], f"{key}.NAME." if is_named else f"{key}.")
        else:
            default = REQUIRED if field.is_required() else field.get_default(call_default_factory=True)
            yield key, list(default) if isinstance(default, tuple) else default


def composed_or(default, key, config):
    for part in key.split("."):
        if not isinstance(config, dict) or part not in config:
            return default
        config = config[part]
    return config


@pytest.fixture(scope="module")
def actual():
    """Each part's defaults, by key: the composed config's unresolved value, or else the schema's."""
    composer = ConfigComposer.open()
    config, _ = composer.tree(["task=table"])
    del config["method"]["meaning"]  # that of the default method's knob
    for launcher in ("local", "slurm"):
        config["hardware"] = composer.read(f"hardware/{launcher}")["hardware"] | config["hardware"]

    def composed(*defaults):
        return {key: composed_or(default, key, config) for key, default in defaults}

    return {
        REST: composed(*schema_defaults(Config), *schema_defaults(Section, "sweep.")),
        TABLES: composed(*schema_defaults(TableTask, "task.")),
        TASK_FILES: dict(schema_defaults(TaskConfig, "task.")),
    }


def documented(part):
    """Yields each key of that part with its stated default. A row states one for all keys, or one each."""
    text = (ROOT / "docs/config.md").read_text("utf-8")
    reference = text.partition("\n## Keys\n")[2].partition("\n## ")[0]
    for section in reference.split("\n### ")[1:]:
        heading = section.partition("\n")[0]
        if (heading if heading in (TABLES, TASK_FILES) else REST) != part:
            continue
        for names, stated, meaning in re.findall(r"^\| (`.*?) \| (.*?) \|(.*)\|$", section, re.MULTILINE):
            assert meaning.strip(), names
            keys = re.findall(r"`(.+?)`", names)
            values = [
                OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]))["value"]
                for value in re.findall(r"`(.+?)`", stated) or [stated]
            ]
            yield from zip(keys, values * len(keys) if len(values) == 1 else values, strict=True)


@pytest.mark.parametrize("part", [REST, TABLES, TASK_FILES])
def test_the_reference_has_every_key_once_and_no_other(actual, part):
    assert Counter(key for key, _ in documented(part)) == Counter(list(actual[part]))


@pytest.mark.parametrize("part", [REST, TABLES, TASK_FILES])
def test_the_reference_gives_each_keys_true_default(actual, part):
    wrong = {
        key: {"stated": stated, "true": true}
        for key, stated in documented(part)
        if (true := actual[part].get(key, stated)) != stated
        or isinstance(true, bool) != isinstance(stated, bool)  # since 0 == False
    }
    assert wrong == {}
