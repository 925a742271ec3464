import csv
import gzip
import io
import json
import shlex
import shutil
from datetime import date

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.special import softmax

from kdbench.shipping import writers
from tests.support.tiny import reviews, write_csv

ODD = [["7", "=1+1", "-3.5"], ["0042", "", "@home"], ["NA", 'so "good",\nvery good', "x"]]


@pytest.fixture
def run(bench, tmp_path):
    train, dev = (write_csv(tmp_path / f"{name}.csv", reviews(20, len(name))) for name in ("train", "dev"))
    return bench.train("task=table", f"task.train={train}", f"task.dev={dev}", "method=finetune")


def predicted(bench, run, file, *flags):
    finished = bench.call("predict", run.folder, file, *flags)
    assert finished.status == 0, finished.err
    return list(csv.DictReader(io.StringIO(finished.out, newline="")))


def test_gives_the_stored_predictions_by_name_in_the_inputs_order(bench, run, tmp_path):
    rows, stored = predicted(bench, run, tmp_path / "dev.csv"), run.predictions()
    assert [(row["text"], row["label"]) for row in rows] == reviews(20, 3)
    assert [row["prediction"] for row in rows] == [
        ["blame", "praise"][index] for index in stored["prediction"]
    ]
    expected = softmax(stored["logits"], axis=1)[:, 1]
    assert [float(row["probability_praise"]) for row in rows] == pytest.approx(expected, abs=2e-6)


def test_keeps_rows_without_text_and_keeps_formulas_as_text(bench, run, tmp_path):
    file = write_csv(tmp_path / "new.csv", ODD, ("id", "Text", "prediction"))
    rows = predicted(bench, run, file)
    assert [list(row.values())[:3] for row in rows] == [
        ["7", "'=1+1", "-3.5"],
        ["0042", "", "'@home"],
        ODD[2],
    ]
    assert [bool(row["prediction_2"]) for row in rows] == [True, False, True]
    assert "1 row with no text" in bench.call("predict", run.folder, file).err


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "xlsx"])
def test_other_formats_keep_every_cell_as_it_was(bench, run, tmp_path, ending):
    out = tmp_path / f"out.{ending}"
    predicted(bench, run, write_csv(tmp_path / "new.csv", ODD, ("id", "text", "note")), "--out", out)
    if ending == "xlsx":
        _, *cells = openpyxl.load_workbook(out).active.rows
        assert all(cell.data_type != "f" for row in cells for cell in row)
        rows = [[cell.value or "" for cell in row] for row in cells]
    else:
        records = (
            map(json.loads, out.read_text().splitlines())
            if ending == "jsonl"
            else parquet.read_table(out).to_pylist()
        )
        rows = [list(record.values()) for record in records]
    assert [row[:3] for row in rows] == ODD
    assert rows[0][4] + rows[0][5] == pytest.approx(1, abs=1e-5)


def test_reads_a_text_a_line_and_finds_a_run_by_the_start_of_its_id(bench, run, tmp_path):
    (tmp_path / "lines.txt").write_text("good, very good\nbad\n")
    out = bench.call(
        "predict", run.result["id"][:6], tmp_path / "lines.txt", "--output-dir", bench.output_dir
    ).out
    assert [row[0] for row in csv.reader(io.StringIO(out))] == ["text", "good, very good", "bad"]


def test_scores_pairs(bench, toys):
    run = bench.train("task=glue/stsb", "method=finetune")
    rows = predicted(bench, run, toys.data / "glue/STS-B/dev.tsv")
    assert [float(row["prediction"]) for row in rows] == pytest.approx(
        run.predictions()["prediction"], abs=2e-6
    )


def test_answers_questions(bench, toys, tmp_path):
    run = bench.train("task=squad", "method=finetune")
    paragraphs = json.loads((toys.data / "squad/dev-v1.1.json").read_text())["data"][0]["paragraphs"]
    asked = [(part["context"], part["qas"][0]["question"]) for part in paragraphs]
    file = write_csv(tmp_path / "asked.csv", asked, ("context", "question"))
    assert bench.call("export", run.folder, "--onnx").status == 0
    for flags in ([], ["--onnx"]):
        rows = predicted(bench, run, file, *flags)
        assert [row["prediction"] for row in rows] == run.predictions()["prediction"]


def test_mistakes_are_refused_and_nothing_is_written_over(bench, run, tmp_path):
    def refusal(*words):
        finished = bench.call("predict", *words)
        assert (finished.status, finished.out) == (2, "")
        return finished.err

    file = tmp_path / "dev.csv"
    assert "no run in" in refusal("beef", file, "--output-dir", bench.output_dir)
    assert "no finished run" in refusal(tmp_path, file)
    assert "is the input" in refusal(run.folder, file, "--out", file)
    assert "ends in" in refusal(run.folder, file, "--out", tmp_path / "out.pdf")
    assert "--text: " in refusal(run.folder, file, "--text", "body")
    assert "--encoding=" in refusal(
        run.folder, write_csv(tmp_path / "old.csv", [["é", "x"]], encoding="cp1252")
    )
    shutil.rmtree(run.folder / "model")
    assert "no longer has its weights" in refusal(run.folder, file)


def test_no_text_of_a_single_column_is_lost_in_silence(bench, run, tmp_path):
    (tmp_path / "one.csv").write_text("Feedback\ngood film\ncomment\nfine\n")
    assert [row["Feedback"] for row in predicted(bench, run, tmp_path / "one.csv")] == [
        "good film",
        "comment",
        "fine",
    ]
    assert "'Feedback', is taken as the header" in bench.call("predict", run.folder, tmp_path / "one.csv").err


def test_parquet_keeps_its_types(bench, run, tmp_path):
    table = pa.table({"id": pa.array([7], pa.int32()), "text": ["good"], "day": [date(2024, 3, 1)]})
    parquet.write_table(table, tmp_path / "in.parquet")
    predicted(bench, run, tmp_path / "in.parquet", "--out", tmp_path / "out.parquet")
    assert parquet.read_table(tmp_path / "out.parquet").select(table.column_names).equals(table)


def test_only_a_table_from_excel_gets_a_byte_order_mark(bench, run, tmp_path):
    excel = write_csv(tmp_path / "excel.csv", [["café"]], ["text"], "utf-8-sig")
    (tmp_path / "plain.json.gz").write_bytes(gzip.compress(json.dumps([{"text": "café"}]).encode()))
    written = []
    for file in (excel, tmp_path / "plain.json.gz"):
        assert bench.call("predict", run.folder, file, "--out", tmp_path / "out.csv").status == 0
        written.append((tmp_path / "out.csv").read_text("utf-8"))
    assert written[0] == "\ufeff" + written[1]
    assert written[1].splitlines()[1].startswith("café,")


def praise(bench, model, file, *flags):
    finished = bench.call("predict", model, file, *flags)
    assert finished.status == 0, finished.err
    return [float(row["probability_praise"]) for row in csv.DictReader(io.StringIO(finished.out))]


@pytest.mark.slow
def test_an_export_predicts_in_each_form_without_its_store(bench, run, tmp_path):
    file, out = tmp_path / "dev.csv", tmp_path / "out"
    expected = praise(bench, run.folder, file)
    assert bench.call("export", run.folder, "--int8", "--out", out).status == 0
    shutil.rmtree(bench.output_dir)
    (tmp_path / "train.csv").unlink()
    assert praise(bench, out, file) == pytest.approx(expected, abs=2e-6)

    (out / "model.safetensors").unlink()
    assert "missing or have changed" in bench.call("predict", out, file).err
    assert praise(bench, out, file, "--onnx") == pytest.approx(expected, abs=1e-5)
    rough = praise(bench, out, file, "--int8")
    assert rough == pytest.approx(expected, abs=0.02)
    assert rough != pytest.approx(expected, abs=1e-5)
    fewer = write_csv(tmp_path / "fewer.csv", reviews(20, 3)[::-3])
    assert praise(bench, out, fewer, "--int8") == rough[::-3]


@pytest.mark.slow
def test_a_run_uses_its_default_export_or_names_the_command_that_makes_it(bench, run, tmp_path):
    file, export = tmp_path / "dev.csv", bench.output_dir / "exports" / run.result["id"]

    def refusal(*flags, model=run.folder):
        finished = bench.call("predict", model, file, *flags)
        assert (finished.status, finished.out) == (2, "")
        return finished.err

    assert bench.call(*shlex.split(refusal("--onnx").partition("with: kdbench ")[2])).status == 0
    assert len(praise(bench, run.folder, file, "--onnx")) == 20
    assert f"kdbench export {run.folder} --int8" in refusal("--int8")
    assert "--device" in refusal("--onnx", "--device", "cuda")

    record = export / "kdbench.json"
    record.write_text(record.read_text().replace(run.result["weights_digest"], "of an earlier attempt"))
    assert "other weights" in refusal("--onnx")
    (export / "onnx/model.onnx").write_bytes(b"cut short")
    assert "no whole onnx/model.onnx" in refusal("--onnx", model=export)
    record.write_text("{")
    assert "is damaged" in refusal(model=export)


def test_rows_without_text_are_counted_and_the_first_are_named(bench, run, tmp_path):
    file = write_csv(tmp_path / "new.csv", [["good", 0], *([["", 1]] * 600)], ("text", "id"))
    warning = "600 rows with no text got no prediction (line 3, 4, 5, 6, 7, ...)"
    assert warning in bench.call("predict", run.folder, file).err


def test_parquet_gathers_batches_into_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_ROW_GROUP_BYTES", 4 * 8)
    writers.write_table(out := tmp_path / "out.parquet", {"n": float}, ([[n]] for n in range(10)))
    assert parquet.read_table(out)["n"].to_pylist() == list(range(10))
    assert parquet.read_metadata(out).num_row_groups == 3
