"""A sweep's record: its command, its axes, and which runs it is made of. Sweeps share runs."""

from typing import Any

from kdbench.files import write_json
from kdbench.runs.store import FORMAT, Store
from kdbench.schema import Schema


class Stage(Schema):
    name: str
    role: str
    runs: list[str]


class Manifest(Schema):
    format: int = FORMAT
    id: str
    name: str
    command: str
    axes: dict[str, list[Any]]  # the keys that vary, with their values
    stages: list[Stage]
    settings: dict[str, dict[str, Any]]  # by run id: its values on the axes that apply to it

    def save(self, store: Store) -> None:
        write_json(store.sweep(self.id) / "manifest.json", self.model_dump(mode="json"))
