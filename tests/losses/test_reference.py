"""Values that the papers' equations, or their authors' programs, give on fixed random inputs."""

import json
from pathlib import Path

import pytest
import torch

from kdbench import losses

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def tensor(name):
    if name.endswith("_last"):
        return tensor(name.removesuffix("_last"))[:, -1]
    if name.endswith("_first_token"):
        return tensor(name.removesuffix("_first_token"))[:, -1, 0]
    dtype = torch.int64 if name in ("mask", "labels") else torch.float64
    return torch.tensor(REFERENCE["inputs"][name], dtype=dtype)


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["function"])
def test_agrees_with_the_reference(case):
    value = getattr(losses, case["function"])(*map(tensor, case["args"]), **case["options"])
    assert value.item() == pytest.approx(case["value"], rel=1e-6)
