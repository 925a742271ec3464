"""What `export` warns of, and the tokenizer that it writes."""

import json
from dataclasses import replace

import pyarrow as pa
import pytest
import tokenizers
import torch
import transformers
from pyarrow import parquet

from kdbench.models.metadata import load_metadata
from kdbench.models.saving import save_standalone_tokenizer
from kdbench.models.sources import local_source
from kdbench.runs.store import Store
from kdbench.shipping.card import forms_table
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.flaws import find_flaws
from kdbench.shipping.measure import Form
from kdbench.tasks.tokenization import SplitTokenizer
from tests.support import tiny


def opened(bench, run):
    store = Store(bench.output_dir)
    result = {key: value for key, value in run.result.items() if key != "file_digests"}
    return FinishedRun(store, store.run(result["id"]), result, torch.device("cpu"))


def predicting(run, predictions, labels):
    parquet.write_table(pa.table({"prediction": predictions, "label": labels}), run.folder.predictions("dev"))
    return run


def save_tokenizer(folder, **options):
    words = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(tiny.VOCABULARY)}, **options)
    words.backend_tokenizer.enable_truncation(128, direction=words.truncation_side)
    words.backend_tokenizer.enable_padding(direction=words.padding_side, length=128, pad_to_multiple_of=8)
    words.save_pretrained(folder)
    return folder


def test_the_terminal_and_the_card_name_a_useless_student_and_an_incomplete_split(bench, ready, tmp_path):
    student = tiny.classifier(layers=4, id2label={0: "negative", 1: "positive"})
    student.classifier.bias.data[1] = 50
    folder = save_tokenizer(tiny.save(student, tmp_path / "student"), padding_side="left")
    run = bench.train(*ready, f"student.checkpoint={folder}")
    finished = bench.call("export", run.folder, "--out", out := tmp_path / "out")
    card, record = (out / "README.md").read_text(), json.loads((out / "kdbench.json").read_text())

    assert finished.status == 0
    for flaw in ("predicts one class", "positive", "no smaller than its teacher"):
        assert all(flaw in text for text in (finished.err, card, " ".join(record["warnings"])))
    assert "| dev (incomplete) |" in card
    assert (
        "Dev accuracy (incomplete)"
        in forms_table(opened(bench, run), [Form("", {"accuracy": 1}, 1, 1, 1)])[0]
    )
    for saved in (out, run.folder / "model"):
        assert transformers.AutoTokenizer.from_pretrained(saved).padding_side == "right"
    assert len(tokenizers.Tokenizer.from_file(str(out / "tokenizer.json")).encode("so " * 99).ids) == 32


def test_a_sound_student_has_no_flaw_until_a_form_loses_its_answers(bench, ready):
    run = predicting(opened(bench, bench.train(*ready)), [0, 1], [1, 0])
    run.result["metrics"]["dev"]["accuracy"] = 0.9
    form = Form("student, ONNX int8", {"accuracy": 0.88}, 1, agreement=0.95)
    assert find_flaws(run, [form]) == []
    assert find_flaws(predicting(run, [1, 1], [1, 1]), []) == []
    (flaw,) = find_flaws(run, [replace(form, metrics={"accuracy": 0.8})])
    assert "int8 harms the student: on 24 dev rows, accuracy falls from 90.00 to 80.00" in flaw
    assert "30% of the answers change" in find_flaws(run, [replace(form, agreement=0.7)])[0]

    run.result["complete"] = {"train": False, "dev": True}
    assert "Dev accuracy" in forms_table(run, [replace(form, milliseconds=1)])[0]


def test_scores_are_flawed_if_they_barely_vary_or_move_with_their_correlation_intact(bench):
    run = opened(bench, bench.train("task=glue/stsb", "method=finetune"))
    assert "nearly one score, 2.5" in find_flaws(predicting(run, [2.499, 2.501], [0.0, 5.0]), [])[0]
    form = Form("student, ONNX int8", run.result["metrics"]["dev"], 1, deviation=0.05)
    assert find_flaws(predicting(run, [1.0, 4.0], [0.0, 5.0]), [form]) == []
    assert "move by 2 of their standard deviation" in find_flaws(run, [replace(form, deviation=2)])[0]


@pytest.mark.parametrize("options", [{}, {"padding_side": "left"}, {"truncation_side": "left"}])
@pytest.mark.parametrize("columns", [1, 2])
def test_both_ways_to_load_the_tokenizer_give_the_tokens_of_training(tmp_path, options, columns):
    tiny.config().save_pretrained(folder := save_tokenizer(tmp_path / "model", **options))
    metadata = load_metadata(local_source(folder, "model"), "RUN")
    texts = [row[:columns] for row in (["good", "a film"], [" ".join(tiny.FILLER * 2), " ".join(tiny.BAD)])]
    trained = SplitTokenizer(metadata.tokenizer, 12).in_memory(texts).tokens(torch.arange(2))
    expected = [
        trained.input_ids.tolist(),
        trained.token_type_ids.tolist(),
        trained.attention_mask.long().tolist(),
    ]
    save_standalone_tokenizer(metadata, out := tmp_path / "out", 12, uses_windows=False)

    alone = tokenizers.Tokenizer.from_file(str(out / "tokenizer.json"))
    rows = alone.encode_batch([tuple(row) if columns == 2 else row[0] for row in texts])
    assert [
        [getattr(row, name) for row in rows] for name in ("ids", "type_ids", "attention_mask")
    ] == expected
    sides = map(list, zip(*texts, strict=True))
    batch = transformers.AutoTokenizer.from_pretrained(out)(*sides, truncation=True, padding=True)
    assert [batch[name] for name in ("input_ids", "token_type_ids", "attention_mask")] == expected


def test_the_tokenizer_gives_no_token_types_that_training_withheld(tmp_path):
    tiny.config("gpt2").save_pretrained(folder := save_tokenizer(tmp_path / "model"))
    save_standalone_tokenizer(
        load_metadata(local_source(folder, "model"), "RUN"), tmp_path / "out", 12, False
    )
    assert set(transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("good")) == {
        "input_ids",
        "attention_mask",
    }
