"""Every override that kdbench prints can be pasted into a shell. `Bench.call` checks all real output too."""

import ast
import random
import re
import subprocess

import pytest
from omegaconf import OmegaConf

from kdbench.escaping import override
from kdbench.sweep.compose.axes import grammar
from kdbench.sweep.compose.names import TEXT_KEYS
from tests.support.launching import ROOT
from tests.support.pasting import overrides_in, unpasteable

PIECES = [*"\\\\\"'}$a ,[]()é\n1.?=/-*~!`;", "${", "True", "null", "07"]
QUOTERS = ("override", "shlex.quote", "shlex.join", "spelled", "re.sub")


def test_a_real_shell_and_hydra_give_back_any_value():
    draw = random.Random(0)
    texts = ["???", "1.10", *("".join(draw.choices(PIECES, k=draw.randint(0, 5))) for _ in range(90))]
    values = [*texts[:50], *(texts[start : start + 3] for start in range(50, 92, 3)), 1e-5, 3, True, None]
    words = [override("task.label", value) for value in values]
    printed = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {' '.join(words)}"], text=True)
    config = OmegaConf.create({"all": [grammar(word).value() for word in printed.split("\0")[:-1]]})
    assert OmegaConf.to_container(config, resolve=True, throw_on_missing=True)["all"] == values
    assert not unpasteable(" and ".join(word for word in words if not re.search("[\n`]", word)))


@pytest.mark.parametrize(
    "message",
    [
        "Name them, such as teacher.labels=[très bien,nul].",
        "student.layers=[1, 1] names a layer twice.",
        "Set task.label=price($).",
        'Set task.label="1.10".',
        'Set task.labels=["a,b",c].',
        "Try seed=range(5).",
        "Set task.text=Größe.",
        'Set "task.text=$x".',
        "Set task.label=it's.",
        "(or teacher.labels=[<=50K,>50K])",
    ],
)
def test_the_check_finds_what_cannot_be_pasted(message):
    assert len(unpasteable(message)) == 1


def test_the_check_reads_a_sentence_as_a_reader_would():
    message = (
        """lr=0: set 'task.label="a b"', `keep=best` or "task.decimal=','" (or seed=1). Give task= too."""
    )
    expected = ["lr=0", "'task.label=\"a b\"'", "keep=best", "\"task.decimal=','\"", "seed=1"]
    assert list(overrides_in(message)) == expected
    assert not unpasteable(message)


def text_of(part, is_in_message):
    """NUL stands for a value, unless that is spelled for Hydra and goes straight to it."""
    if isinstance(part, ast.Constant):
        return part.value
    return "1" if ast.unparse(part.value).startswith("literal(") and not is_in_message else "\0"


def faults_in(source):
    """A value in a message stands for any text if its key takes one, or if the key is itself a value."""
    tree = ast.parse(source)
    skipped, in_messages = set(), set()
    for node in ast.walk(tree):
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if called in QUOTERS or isinstance(node, ast.JoinedStr):
            skipped |= set(ast.walk(node)) - {node} if called else set(node.values)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            skipped.add(node.value)
        if isinstance(node, ast.Raise) or called.startswith("log."):
            in_messages |= set(ast.walk(node))
    for node in set(ast.walk(tree)) - skipped:
        if isinstance(node, ast.JoinedStr):
            text = "".join(text_of(part, node in in_messages) for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value
        else:
            continue
        for key, bracket in re.findall(r"([\w.\0]+)=(\[?)['\"]?\0", text):
            if key in TEXT_KEYS or (node in in_messages and (bracket or key == "\0")):
                yield f"line {node.lineno}: {key} needs escaping.override"
        if " " in text:
            yield from (f"line {node.lineno}: {word}" for word in unpasteable(text.replace("\0", "1")))


@pytest.mark.parametrize(
    "source",
    [
        'hint = f"Set task.label={name}."',
        "example = f\"teacher.labels=[{','.join(classes)}]\"",
        'raise UserError(f"Set {key}={value}.")',
        'log.info("Try seed=range(5).")',
    ],
)
def test_the_walk_finds_what_cannot_be_pasted(source):
    assert list(faults_in(source))


@pytest.mark.slow
def test_every_message_in_the_source():
    faults = {
        str(path.relative_to(ROOT)): found
        for path in ROOT.glob("kdbench/**/*.py")
        if (found := sorted(faults_in(path.read_text("utf-8"))))
    }
    assert not faults
