"""Any name of a file, a column or a class can be typed as it is."""

import json
import shlex
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.compose.validation import resolve
from kdbench.sweep.launch.command_line import read_overrides
from kdbench.sweep.planning.plan import plan
from kdbench.sweep.search.stages import expand
from tests.support import tiny

FILES = ["données.csv", "a,b.csv", "my (2) [old].csv", "it's.csv", '"q".csv', "1.10", "007", "True", "a=b"]
FILES += ["${x}.csv", "${seed}", "a${b", "a\\\\b", " a", "[a]", "{a:b}", "range(3)", "???", "a;b&c", "日本語"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configs(*words, multirun=False):
    composer = ConfigComposer.open()
    overrides = read_overrides(["task=table", *words], composer, multirun)
    assert read_overrides(overrides, composer, multirun) == overrides  # as a stored command is read again
    return [resolve(point)[0] for point in expand(overrides, composer)]


def planned(bench, *words, multirun=False):
    words = bench.arguments("task=table", "task.train=t.csv", "method=finetune", *words)
    return plan(read_overrides(words, ConfigComposer.open(), multirun), ConfigComposer.open())


def write_table(header=("text", "label"), classes=("bad", "good"), path="t.csv"):
    rows = [[text] * (len(header) - 1) + [classes[n % 2]] for n, (text, _) in enumerate(tiny.reviews(40))]
    return tiny.write_csv(Path(path), rows, header)


@pytest.mark.parametrize("multirun", [False, True])
def test_any_file_name(tmp_path, multirun):
    for name in FILES:
        (tmp_path / name).touch()
        assert [own.task.train for own in configs(f"task.train={name}", multirun=multirun)] == [name]


def test_files_with_commas_can_be_swept(tmp_path):
    for name in ("a,b.csv", "é.csv"):
        (tmp_path / name).touch()
    swept = configs("task.train=a,b.csv,é.csv,owner/name", multirun=True)
    assert [own.task.train for own in swept] == ["a,b.csv", "é.csv", "owner/name"]


def test_what_hydra_could_read_keeps_its_meaning(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", "there")
    for name in ("a", "b", "a,b", "1.1"):
        (tmp_path / name).touch()
    meanings = {
        "a,b": ["a", "b"],
        "choice(a,b)": ["a", "b"],
        r"a\,b": ["a,b"],
        "'a,b'": ["a,b"],
        "1.10": ["1.1"],
        "null": [None],
        "${oc.env:FOLDER}/a": ["there/a"],
        "${oc.env:FOLDER,x}/é": ["there/é"],
    }
    for text, files in meanings.items():
        assert [own.task.train for own in configs(f"task.train={text}", multirun=True)] == files


def test_a_store_is_named_as_typed_unless_it_has_been_made(tmp_path):
    (tmp_path / "2.1").mkdir()
    (tmp_path / "${x}").mkdir()
    for text, name in {"1.10": "1.10", "2.10": "2.1", "é, b": "é, b", "${x}/new": "${x}/new"}.items():
        assert configs(f"output_dir={text}", multirun=True)[0].output_dir == str(tmp_path / name)


@pytest.mark.parametrize("multirun", [False, True])
@pytest.mark.parametrize(
    "name", ["Größe (cm)", "text, full", "True", "1.10", "[body]", "${x}", "a${b", "???"]
)
def test_any_column_name(bench, name, multirun):
    write_table(header=("1.1", name, "label"))
    (run,) = planned(bench, f"task.text={name}", multirun=multirun).students
    assert run.spec.data.task.text_columns == (name,)


def test_columns_can_still_be_swept_and_named_by_a_number(bench):
    write_table(header=("é", "1.1", "label"))
    assert planned(bench, "task.text=é,1.10", multirun=True).axes == {"task.text": ["é", 1.1]}


@pytest.mark.parametrize(
    "classes",
    [("très bien", "nul"), ("<=50K", ">50K"), ("1.10", "1.1"), ("007", "+7"), (":)", ":("), ("null", "${x}")],
)
def test_any_class_names(bench, classes):
    write_table(classes=classes)
    (run,) = planned(bench, f"task.labels=[{','.join(classes)}]").students
    assert run.spec.data.task.labels == classes


def test_classes_that_hydra_could_read_keep_their_run_ids(bench):
    write_table(classes=("True", "False"))
    assert planned(bench, "task.labels=[True,False]").id == planned(bench, "task.labels=['true','false']").id


def test_a_mistake_elsewhere_is_the_one_that_is_named(bench):
    write_table(header=("text, full", "label"))
    words = ("-m", "task=table", "task.train=t.csv", "task.text=text, full")
    assert "has only 2 layers" in bench.refusal(*words, "student.layers=9")


def test_what_cannot_be_settled_is_said(bench):
    assert "no one file has that name" in bench.refusal("task=table", "task.train=a,b.csv")
    assert r"""write 'output_dir="\${typo}"'""" in bench.refusal("output_dir=${typo}")
    assert """write 'task.name="1.10"'""" in bench.launch("task.name=1.10", "dry_run=true").err


@pytest.mark.slow
def test_every_command_takes_them_and_stored_commands_find_their_run(bench, tmp_path):
    write_table(("Größe, ${cm}", "1.10"), ("False", "True"), "é, (${1}).csv")
    tiny.save_fine_tuned(tmp_path / "maître, 2", ["LABEL_0", "LABEL_1"])
    bench = bench.elsewhere("störe, ${x")
    words = ["task=table", "task.train=é, (${1}).csv", "task.text=Größe, ${cm}", "task.label=1.10"]
    words += ["teacher=ready", "teacher.checkpoint=maître, 2", "teacher.labels=[False,True]"]
    run = bench.train(*words)
    assert run.result["labels"] == ["False", "True"]
    (manifest,) = bench.output_dir.glob("sweeps/*/manifest.json")
    for command in (run.result["command"], json.loads(manifest.read_text())["command"]):
        assert "1 student runs: 1 done" in bench.call(*shlex.split(command)[1:]).out
    assert "Ready: " in bench.call("prefetch", *bench.arguments(*words)).out
    # The layers are checked after all the names.
    assert "has only 2 layers" in bench.call("doctor", *bench.arguments(*words, "student.layers=9")).err
    shown = OmegaConf.create(bench.launch(*words[:2], "--cfg", "job").out)
    assert shown.task.train == "é, (${1}).csv"
