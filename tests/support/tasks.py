import yaml

from kdbench.sweep.library import CONF
from kdbench.tasks.config import DataSpec, TaskConfig


def glue(name, data_dir=None, hub_id=None, **limits):
    task = yaml.safe_load((CONF / "task" / "glue" / f"{name}.yaml").read_text())
    if hub_id:
        task["hub"]["id"] = str(hub_id)
    return DataSpec(task=TaskConfig(**task), data_dir=data_dir, **limits)
