import weakref
from pathlib import Path
from typing import Any

from torch import nn

from kdbench.training.teachers.live import LiveTeacher


def test_unloading_frees_the_model_until_its_next_use(tmp_path: Path) -> None:
    def load() -> Any:
        return nn.Linear(1, 1)

    inputs: Any = None
    teacher = LiveTeacher(load, inputs, None, "identity", tmp_path)
    model = weakref.ref(teacher.runner.network)
    assert model() is not None
    teacher.unload()
    assert model() is None
    assert isinstance(teacher.runner.network, nn.Linear)
