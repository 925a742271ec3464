"""JSON in its usual layouts, compressed files, saved data sets, and workbooks with several sheets."""

import bz2
import gzip
import json
import lzma
import shlex
from zipfile import ZipFile

import datasets
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from kdbench.errors import UserError
from kdbench.tasks.data import load_split
from kdbench.tasks.table.config import MAX_ROW_LENGTH, ReadOptions
from kdbench.tasks.table.task import Remarks, unlabeled_file
from tests.support.tasks import built_in

ROWS = [('café, "so" ]', "pos"), ("NA", "neg"), ("0042", "pos")]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
CSV = 'text,label\n"café, ""so"" ]",pos\nNA,neg\n0042,pos\n'
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "whole",
    [
        RECORDS,
        [("text", "label"), *ROWS],
        {"version": "1.0", "data": RECORDS},
        {"columns": ["text", "label"], "index": [0, 1, 2], "data": ROWS},
        {name: [row[name] for row in RECORDS] for name in RECORDS[0]},
        {name: {index: row[name] for index, row in enumerate(RECORDS)} for name in RECORDS[0]},
        dict(enumerate(RECORDS)),
    ],
)
def test_every_layout_of_json_gives_the_same_rows(read, saved, whole, indent):
    assert read(saved("\ufeff" + json.dumps(whole, indent=indent), "a.json")).rows == ROWS


def test_indented_objects_one_after_another(read, saved):
    assert read(saved("\n".join(json.dumps(row, indent=1) for row in RECORDS), "a.jsonl")).rows == ROWS


def test_an_array_on_one_line_may_be_longer_than_a_row(read, saved):
    rows = [(f"{n} " + "é" * 20_000, "xy"[n % 2]) for n in range(45)]
    content = json.dumps([{"text": text, "label": label} for text, label in rows])
    assert len(content) > 5 * MAX_ROW_LENGTH
    assert read(saved(content, "a.json")).rows == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"text": "a", "label": 1},\n{"text": b}]', "line 2 is not valid JSON"),
        ('[{"text": "a", "label": 1}', "closing ] is missing"),
        ('[{"text": "a", "label": 1},', "not valid JSON"),
        ('[{"text": "a", "label": 1}]\n[{"text": "b", "label": 0}]', "line 2.*more follows"),
        ('[{"text": "a", "label": 1}, 7]', "item 2 is not a JSON object"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), r"several tables \('train', 'test'\)"),
        ("[]", "is empty"),
    ],
)
def test_broken_json_is_refused_with_its_place(read, saved, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(content, "a.json"))


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize(("name", "content"), [("a.csv", CSV), ("a.json", json.dumps(RECORDS))])
def test_a_compressed_table_gives_its_rows_unless_it_is_cut_short(read, tmp_path, packer, name, content):
    path, packed = tmp_path / f"{name}.{packer}", PACKERS[packer](content.encode())
    path.write_bytes(packed)
    assert read(path).rows == ROWS
    path.write_bytes(packed[:-12])
    with pytest.raises(UserError, match="Check that it is whole"):
        read(path)


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx"])
def test_a_compressed_file_that_is_read_out_of_order_gives_its_rows(read, tmp_path, packer, name):
    plain, packed, book = tmp_path / name, tmp_path / f"{name}.{packer}", openpyxl.Workbook()
    for row in [("text", "label"), *ROWS]:
        book.active.append(row)
    book.save(plain) if name.endswith("xlsx") else parquet.write_table(pa.Table.from_pylist(RECORDS), plain)
    packed.write_bytes(PACKERS[packer](plain.read_bytes()))
    assert read(packed).rows == ROWS


def test_a_zip_file_must_hold_one_table(read, tmp_path):
    with ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("__MACOSX/._rows.csv", "\0")
        archive.writestr("rows.csv", CSV)
    assert read(tmp_path / "a.zip").rows == ROWS
    with ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("dev.csv", CSV)
    with pytest.raises(UserError, match=r"holds 2 files \('rows.csv', 'dev.csv'\)"):
        read(tmp_path / "a.zip")


@pytest.mark.parametrize(("name", "start"), [("a.csv.gz", b"text,label\n"), ("a.json.gz", b'[{"text": "')])
def test_an_endless_row_is_refused_without_unpacking_it_all(read, tmp_path, name, start):
    packed = gzip.compress(start + b"a" * 5 * MAX_ROW_LENGTH, 1)
    (tmp_path / name).write_bytes(packed[:-12])  # which a reader that went on would stumble on
    with pytest.raises(UserError, match="1,000,000 characters"):
        read(tmp_path / name)


def test_folders_that_save_to_disk_wrote(read, tmp_path):
    rows = datasets.Dataset.from_list(RECORDS).class_encode_column("label")
    rows.with_format("numpy", columns=["label"]).save_to_disk(tmp_path / "one")
    assert read(tmp_path / "one").rows == ROWS
    datasets.DatasetDict(train=rows, dev=rows.select([1])).save_to_disk(tmp_path / "my splits")
    found = read(tmp_path / "my splits")
    assert (found.rows, list(found.data.scored["dev"].values("texts"))) == (ROWS, [["NA"]])
    with pytest.raises(UserError, match="no split test, only train, dev"):
        read(tmp_path / "my splits", test=str(tmp_path / "my splits"))
    with pytest.raises(UserError, match="holds one table"):
        read(f"{tmp_path}/one:test")
    next((tmp_path / "one").glob("*.arrow")).write_bytes(b"cut")
    with pytest.raises(UserError, match="cannot read"):
        read(tmp_path / "one")


@pytest.mark.parametrize(("name", "content"), [("u.txt.gz", "a, b\nc\n"), ("u.json.gz", '["a, b", "c"]')])
def test_unlabelled_texts_may_be_compressed_or_an_array(read, saved, tmp_path, name, content):
    (tmp_path / name).write_bytes(gzip.compress(content.encode()))
    remarks = Remarks()
    unlabeled_file(str(tmp_path / name), read(saved(CSV)).task, ReadOptions(), tmp_path, remarks)
    assert remarks.notes == [f"task.unlabeled: 2 rows of {tmp_path / name}; text 'text'"]


def test_the_only_sheet_with_the_columns_is_taken(read, tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Notes on the export"])

    def add(title):
        sheet = book.create_sheet(title)
        for row in [("text", "label"), *ROWS]:
            sheet.append(row)
        book.save(path)

    add("May, 2024")
    assert read(path).rows == ROWS
    assert "sheet 'May, 2024'" in read(path).said
    add("June")
    with pytest.raises(UserError) as refusal:
        read(path)
    assert 'task.sheet="May, 2024"' in shlex.split(str(refusal.value).partition("Name one")[2])
    assert read(path, sheet="June").rows == ROWS


@pytest.mark.parametrize(
    ("task", "content"),
    [
        ("glue/sst2", '"sentence"\t"label"\n"a, ""b"""\t"1"\n"c"\t"0"\n'),
        ("glue/sst2", 'sentence\tlabel\na, "b"\t1.0\nc\t0E+00\n'),
        ("imdb", 'text;label\n"a, ""b""";1\nc;0\n'),
    ],
)
def test_a_download_that_was_saved_again_keeps_its_rows(tmp_path, task, content):
    spec, split = built_in(task, tmp_path), "test" if task == "imdb" else "dev"
    path = tmp_path / spec.task.files.folder / spec.task.files.splits[split]
    path.parent.mkdir(parents=True)
    path.write_text(content)
    rows = load_split(spec, split, tmp_path)
    assert (list(rows.values("texts")), rows.labels.tolist()) == ([['a, "b"'], ["c"]], [1, 0])
    path.write_text(content + (";1\n" if task == "imdb" else "\t1\n"))
    with pytest.raises(UserError, match="line 4 has a label, but no text"):
        load_split(spec, split, tmp_path)
