"""Whole launches: what they print, and what they leave in the store."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import torch
import yaml
from pyarrow import parquet
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from kdbench.cli import main
from tests.support.launching import ROOT
from tests.support.probes import adding

DEFINING = ("-m", "method=ckd", "task=glue/sst2", "lambda_wr=0.1,1,10")


def test_the_defining_command_trains_one_teacher_and_three_students_once(bench):
    out = bench.launch(*DEFINING).out
    (teacher,), students = bench.teachers(), bench.students()

    assert len({run.result["weights_digest"] for run in students}) == 3
    assert "layer_pair, word_angle, word_pair: 0<-0, 1<-2, 2<-4" in out
    for run, knob, weight in zip(students, ("0.1", "1", "10"), (1, 10, 100), strict=True):
        result = run.result
        assert f" {weight}*word_angle + 10*layer_pair + {weight}*layer_angle" in result["objective"]
        assert f"objective: {result['objective']}" in out
        assert result["teacher_metrics"] == teacher.result["metrics"]
        assert result["teacher"]["weights_digest"] == teacher.result["weights_digest"]
        assert re.search(
            rf"{result['id']} +ckd +{knob} .* {100 * result['metrics']['dev']['accuracy']:.2f}", out
        )
    (manifest,) = (json.loads(path.read_text()) for path in bench.output_dir.glob("sweeps/*/manifest.json"))
    assert manifest["axes"] == {"lambda_wr": [0.1, 1, 10]}
    assert [stage["runs"] for stage in manifest["stages"]] == [
        [run.result["id"] for run in runs] for runs in ([teacher], students)
    ]

    results = [run.result for run in students]
    again = bench.launch(*DEFINING).out
    assert "3 student runs: 3 done" in again
    assert "epoch" not in again
    assert again.endswith(out[out.index("\nglue/sst2") :])
    assert [run.result for run in bench.students()] == results


def test_a_run_stores_a_plain_model_that_gives_its_predictions_and_score(bench, toys):
    run = bench.train("method=kd", "task=glue/mrpc", "max_length=12", "max_eval=10", "lr=1e-3")
    stored = parquet.read_table(run.folder / "predictions" / "dev.parquet").to_pydict()
    lines = (toys.data / "glue/MRPC/dev.tsv").read_text().splitlines()[1:]
    labels, first, second = map(list, zip(*(lines[row].split("\t") for row in stored["row"]), strict=True))

    for prefix, source in (("", run), ("teacher_", bench.teachers()[0])):
        model = AutoModelForSequenceClassification.from_pretrained(source.folder / "model")
        tokenizer = AutoTokenizer.from_pretrained(source.folder / "model")
        logits = model(**tokenizer(first, second, truncation=True, padding=True, return_tensors="pt")).logits
        right = sum(
            guess == int(label) for guess, label in zip(logits.argmax(1).tolist(), labels, strict=True)
        )
        torch.testing.assert_close(torch.tensor(stored[f"{prefix}logits"]), logits)
        assert run.result[f"{prefix}metrics"]["dev"]["accuracy"] == right / 10
        assert model.config.id2label == {0: "not_equivalent", 1: "equivalent"}

    expected = {"format": 1, "id": run.folder.name, "role": "student", "method": "kd", "task": "glue/mrpc"}
    expected |= {"seed": 0, "primary_metric": "f1", "rows": {"train": 48, "dev": 10}}
    assert run.result.items() >= expected.items()
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["terms"]["soft"]["temperature"] == 5
    assert "epoch 1" in (run.folder / "run.log").read_text()
    assert not (run.folder / "checkpoints").exists()


def test_the_stored_command_finds_its_run(bench, capsys):
    bench.launch("-m", "method=finetune", "lr=1e-4,2e-4", "force=true")
    assert main(shlex.split(bench.students()[1].result["command"])[1:]) == 0
    out = capsys.readouterr().out
    assert "1 done" in out
    assert bench.students()[1].folder.name in out


@pytest.mark.parametrize(
    ("task", "metrics"),
    [
        ("stsb", {"dev": ["spearman", "pearson"]}),
        ("mnli", {"dev": ["accuracy"], "dev_mismatched": ["accuracy"]}),
    ],
)
def test_regression_and_two_dev_sets(bench, task, metrics):
    run = bench.train("method=ckd", f"task=glue/{task}")
    for key in ("metrics", "teacher_metrics"):
        assert {split: list(scores) for split, scores in run.result[key].items()} == metrics
    assert {path.stem for path in (run.folder / "predictions").iterdir()} == set(metrics)
    assert all(value > 0 for value in run.values("terms/soft"))


def test_a_loss_that_is_not_finite_fails_its_run_alone(bench):
    finished = bench.attempt("-m", "method=finetune", *adding("Reciprocal"), "+terms.reciprocal.of=0,1")
    (failure,) = bench.output_dir.glob("runs/*/failure.json")
    assert finished.status == 1
    assert "the term reciprocal is not finite" in finished.err
    assert "the term reciprocal is not finite" in json.loads(failure.read_text())["error"]
    assert not failure.with_name("result.json").exists()
    assert len(bench.students()) == 1


def test_students_of_a_failed_teacher_are_not_started(bench):
    finished = bench.attempt("-m", "method=kd,finetune", "teacher.lr=1e30", "teacher.train.clip=null")
    assert finished.status == 1
    assert "Lower teacher.lr" in finished.err
    assert re.search(r"its teacher, run \w+, failed", finished.err)
    assert [run.result["method"] for run in bench.students()] == ["finetune"]


def test_odd_characters_in_output_dir_stay_text(bench):
    odd = bench.elsewhere("my [bold]runs, ü")
    odd.defaults = [*odd.defaults, f"output_dir='{odd.output_dir}'"]
    assert main(["run", *odd.arguments("method=finetune")[1:]]) == 0
    assert len(odd.students()) == 1


def test_cfg_prints_the_config_without_training(bench):
    config = yaml.safe_load(bench.launch("method=ckd", "lambda_wr=3", "--cfg", "job", "--resolve").out)
    assert config["terms"]["layer_angle"]["weight"] == 30
    assert not bench.output_dir.exists()


@pytest.mark.slow
def test_help_lists_the_groups_without_importing_torch():
    command = [sys.executable, "-X", "importtime", str(ROOT / "launch.py"), "--help"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search(r"method: .*ckd", finished.stdout)
    assert re.search(r"\| +hydra$", finished.stderr, re.MULTILINE)
    assert not re.search(r"\| +(torch|transformers)$", finished.stderr, re.MULTILINE)


def test_the_closing_table_doubts_a_teacher_at_chance_and_a_tiny_dev_set(bench, ready):
    out = " ".join(bench.launch(*ready, "lr=1e-30").out.split())
    assert "One dev row is worth 4.2 points." in out
    assert "The teacher is not clearly better than the commonest label" in out


def test_a_reader_that_leaves_early_does_not_stop_a_run(bench, start):
    reader, writer = os.pipe()
    os.close(reader)
    launch = start("method=finetune", stdout=writer)
    os.close(writer)
    assert (launch.wait(), len(bench.students())) == (0, 1)
