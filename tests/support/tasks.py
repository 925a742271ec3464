import yaml

from kdbench.files import CONF
from kdbench.tasks.config import DataSpec, TaskConfig


def built_in(name, data_dir=None, hub_id=None, **limits):
    content = yaml.safe_load((CONF / "task" / f"{name}.yaml").read_text())
    task = content.get("task", content)
    if hub_id:
        task["hub"]["id"] = str(hub_id)
    return DataSpec(task=TaskConfig(**task), data_dir=data_dir, **limits)


def glue(name, *args, **options):
    return built_in(f"glue/{name}", *args, **options)
