import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import ModelCard

from kdbench.errors import UserError
from kdbench.shipping.export_folder import earlier_export
from tests.support import tiny
from tests.support.hub import MINILM, published
from tests.support.launching import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("onnx")]


def exported(bench, run, folder, *flags):
    finished = bench.call("export", run.folder, "--out", folder, *flags)
    assert finished.status == 0, finished.err
    return {form["name"]: form for form in json.loads((folder / "kdbench.json").read_text())["forms"]}


def run_the_cards_code(folder, monkeypatch):
    monkeypatch.chdir(folder)
    blocks = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    names = {}
    for block in blocks:  # each stands alone
        exec(block, own := {})
        names |= own
    return names


def test_imdb_reviews_go_from_a_csv_to_plain_transformers_and_onnx_runtime(bench, real_data, tmp_path):
    file, minilm = real_data / "imdb/train.csv", published(MINILM).checkpoint
    models = (f"teacher.checkpoint={minilm}", f"student.checkpoint={minilm}", "student.layers=2")
    run = bench.train("task=table", f"task.train={file}", *models, "max_train=32", "max_eval=24")
    forms, stored = exported(bench, run, tmp_path / "out", "--int8"), run.predictions()
    with file.open(encoding="utf-8", newline="") as lines:
        texts = [row["text"] for row in csv.DictReader(lines)]
    command = [sys.executable, ROOT / "tests/support/plain_use.py", tmp_path / "out"]
    asked = json.dumps([texts[row] for row in stored["row"]])
    logits = json.loads(
        subprocess.run(command, input=asked, capture_output=True, text=True, check=True).stdout
    )

    for form in ("torch", "model"):
        np.testing.assert_allclose(logits[form], stored["logits"], atol=1e-5)
    np.testing.assert_allclose(logits["model_int8"], stored["logits"], atol=0.05)
    assert list(forms) == ["teacher, PyTorch", "student, PyTorch", "student, ONNX", "student, ONNX int8"]
    assert forms["student, ONNX"]["metrics"] == run.result["metrics"]["dev"]
    assert forms["student, ONNX int8"]["megabytes"] < 0.3 * forms["student, ONNX"]["megabytes"]
    assert all(form["milliseconds"] > 0 for form in forms.values())


@pytest.mark.parametrize(
    ("family", "task"),
    [
        ("distilbert", "squad_v2"),
        ("roberta", "glue/stsb"),
        ("gpt2", "glue/sst2"),
        ("mobilebert", "glue/mnli"),
    ],
)
def test_each_family_and_kind_of_task_exports_to_onnx(bench, tmp_path, monkeypatch, family, task):
    student = tiny.save_encoder(tmp_path / "student", family, layers=1)
    run = bench.train(f"task={task}", "method=finetune", f"student.checkpoint={student}")
    forms = exported(bench, run, tmp_path / "out", "--int8")
    assert forms["student, ONNX"]["metrics"] == pytest.approx(run.result["metrics"]["dev"], abs=1e-4)
    if family != "gpt2":  # whose stand-in tokenizer gives token types, as its own does not
        names = run_the_cards_code(tmp_path / "out", monkeypatch)
        np.testing.assert_allclose(names["outputs"][0], names["output"][0], atol=1e-4)
    assert str(ROOT).encode() not in (tmp_path / "out/onnx/model.onnx").read_bytes()
    assert not [folder for folder in sys.path if "onnxruntime" in folder]  # it would hide users' modules


def test_the_weights_are_as_readable_as_the_other_files(bench):
    folder = bench.train("method=finetune").folder / "model"
    assert len({file.stat().st_mode for file in folder.iterdir()}) == 1


def test_the_card_has_teacher_data_scores_and_command_with_labels_as_text(bench, toys, tmp_path):
    rows = [(text, "<script>" if label == "blame" else "a|b") for text, label in tiny.reviews(40)]
    run = bench.train("task=table", f"task.train={tiny.write_csv(tmp_path / 'mail.csv', rows)}")
    exported(bench, run, tmp_path / "out")
    card = ModelCard.load(tmp_path / "out/README.md")
    assert card.data.pipeline_tag == "text-classification"
    accuracy = f"{100 * run.result['metrics']['dev']['accuracy']:.2f}"
    for fact in (
        str(toys.teacher),
        "mail.csv: 36 labelled",
        accuracy,
        run.result["command"],
        r"&lt;script&gt;, a\|b",
    ):
        assert fact in card.text


def test_only_its_own_earlier_export_is_written_over(bench, tmp_path):
    first, second = (bench.train("method=finetune", f"seed={seed}") for seed in (0, 1))
    assert earlier_export(tmp_path / "out") is None
    for _ in range(2):
        exported(bench, first, tmp_path / "out")
    assert earlier_export(tmp_path / "out")["id"] == first.result["id"]
    with pytest.raises(UserError, match="already holds"):
        earlier_export(tmp_path)
    assert "already holds" in bench.call("export", second.folder, "--out", tmp_path / "out").err
    assert (tmp_path / "out/model.safetensors").read_bytes() == (
        first.folder / "model/model.safetensors"
    ).read_bytes()


def test_changed_dev_rows_are_not_scored_on(bench, tmp_path):
    run = bench.train("task=table", f"task.train={tiny.write_csv(tmp_path / 'a.csv', tiny.reviews(40))}")
    tiny.write_csv(tmp_path / "a.csv", tiny.reviews(40, seed=1))
    assert "have changed" in bench.call("export", run.folder, "--onnx", "--out", tmp_path / "out").err
    assert not (tmp_path / "out").exists()
