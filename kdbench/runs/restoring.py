"""The command that trains one stored run again, for when its files are damaged or gone."""

import shlex
from pathlib import Path

from kdbench.escaping import for_hydra, for_omegaconf
from kdbench.runs.store import Result, Store


def restore_command(store: Store, result: Result) -> str:
    """Returns the shell command that trains a stored run again.

    It names the store, which may have moved or come from the environment, and keeps the weights.
    """
    words, changes = shlex.split(result["command"]), {"output_dir": for_hydra(for_omegaconf(store.root))}
    if data_dir := result["data"].get("data_dir"):
        changes["data_dir"] = for_hydra(for_omegaconf(data_dir))
    if result["role"] == "teacher":  # its command is its first student's, whose result then stands
        changes["teacher.force"] = "true"
    else:
        changes |= {"keep": "all", "force": "true"}
    kept = [word for word in words if word.lstrip("+").partition("=")[0] not in changes]
    command = shlex.join([*kept, *(f"{key}={value}" for key, value in changes.items())])
    folder = result.get("working_dir")  # the command's paths may be relative
    is_elsewhere = folder and Path(folder).is_dir() and Path(folder) != Path.cwd()
    return f"cd {shlex.quote(str(folder))} && {command}" if is_elsewhere else command
