import pytest

from tests.support.simulated import Simulated


@pytest.fixture
def simulated(tmp_path):
    return Simulated(tmp_path / "store")


@pytest.fixture
def hostile(simulated):
    """A sweep in which every name is text that some format would act on."""
    names = [
        "<script>alert(1)</script>",
        "50%_a&b",
        "a|b",
        "=1+1",
        r"\input{x}$y$ [*] ~^#",
        "naïve 中文 🙂\a",
    ]
    simulated.seeds(method="kd", task=names[1], lr=0.1)
    for index, name in enumerate(names):
        simulated.seeds(2, method=name, task=names[1], skill=0.3 * index, lr=0.1, note=name)
    simulated.seeds(2, method=names[0], task=names[1], lr=0.1, note=names[4])
    simulated.sweep(name=names[0])
    return names
