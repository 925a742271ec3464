"""A table as users save it gives the rows of a clean one, or a message that names the cause."""

import csv
import json
from collections import Counter

import datasets
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from kdbench.errors import UserError
from kdbench.tasks.table.config import MAX_CLASSES, MAX_ROW_LENGTH
from tests.support.tiny import reviews, write_csv

ROWS = [
    ('She said "fine", then; left', "pos"),
    ("two\nlines", "neg"),
    ("NA", "pos"),
    ("null", "neg"),
    ("0042", "pos"),
    ("=1+1 café", "neg"),
]
SCORES = [("a b", "0.5"), ("c, d", "-1.25"), ("e", "3"), ("f", "1000.5")]


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell in (cell for row in book.active.rows for cell in row if isinstance(cell.value, str)):
        cell.data_type = "s"
    book.save(path)
    return path


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("header", [("text", "label"), (" TEXT ", "Label "), ("Customer said", "Mood")])
@pytest.mark.parametrize("title", [[], [("Export of May, final",), ()], [("Export", "")]])
def test_every_way_of_saving_gives_the_same_rows(read, tmp_path, delimiter, encoding, ending, header, title):
    lines = [*title, header, *ROWS[:2], (), ("", ""), *ROWS[2:], ()]
    path = write_csv(
        tmp_path / "a.csv", lines[1:], lines[0], encoding, delimiter=delimiter, lineterminator=ending
    )
    found = read(path)
    assert found.rows == ROWS
    assert not found.warnings


def test_every_format_gives_the_same_rows(read, saved, tmp_path):
    columns = dict(zip(("text", "label"), zip(*ROWS, strict=True), strict=True))
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    hub = datasets.Dataset.from_dict(columns).class_encode_column("label")
    for split in ("train", "validation"):
        hub.to_parquet(tmp_path / "hub" / f"{split}.parquet")
    paths = [
        write_csv(tmp_path / "a.tsv", ROWS, delimiter="\t"),
        write_csv(tmp_path / "A.CSV", ROWS, quoting=csv.QUOTE_ALL),
        saved("\n".join(json.dumps({"label": label, "text": text}) for text, label in ROWS), "a.jsonl"),
        workbook(tmp_path / "a.xlsx", [["Title"], [], ["Text", "Label"], *ROWS]),
        tmp_path / "a.parquet",
        tmp_path / "hub",
    ]
    assert [read(path).rows for path in paths] == [ROWS] * len(paths)
    assert len({read(path).data.digest for path in paths}) == 1


@pytest.mark.parametrize("delimiter", ",;")
def test_decimal_commas_are_decimal_points(read, tmp_path, delimiter):
    rows = [(text, score.replace(".", ",")) for text, score in SCORES]
    found = read(write_csv(tmp_path / "a.csv", rows, ("text", "score"), delimiter=delimiter))
    assert found.task.kind == "regression"
    assert found.rows == [(text, float(score)) for text, score in SCORES]


def test_a_comma_that_may_mark_thousands_is_asked_about(read, saved):
    path = saved("text;score\na;1,250\nb;2,500\n")
    with pytest.raises(UserError, match=r"line 2.*task\.decimal"):
        read(path)
    assert [read(path, decimal=mark).rows[0][1] for mark in ",."] == [1.25, 1250]


def test_a_tsv_with_plain_quotes_loses_no_row(read, saved):
    found = read(saved('sentence\tlabel\n"open\t1\nplain\t0\nsaid "so" once\t1\n', "a.tsv"))
    assert found.rows == [('"open', "1"), ("plain", "0"), ('said "so" once', "1")]


def test_labels_such_as_na_stay_classes(read, saved):
    assert read(saved("text,label\na,NA\nb,null\nc,0042\nd,42\n")).task.labels == ("NA", "null", "0042", "42")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_a_key(read, tmp_path, encoding):
    path = write_csv(tmp_path / "a.csv", ROWS, encoding=encoding)
    with pytest.raises(UserError, match=r"task\.encoding="):
        read(path)
    assert read(path, encoding=encoding).rows == ROWS


def test_obvious_columns_are_found_and_the_choice_is_said(read, saved):
    found = read(saved("id,Hypothesis,genre,Premise,gold_label\n1,h,x,p,yes\n2,i,y,q,no\n"))
    assert found.rows == [("p", "h", "yes"), ("q", "i", "no")]
    assert "text 'Premise' + 'Hypothesis', label 'gold_label'" in found.said


def test_columns_can_be_named_in_any_case(read, saved):
    path = saved("Subject,Mail Body,Team,Urgent\ns,b,x,1\nt,c,y,0\n")
    assert read(path, text="subject", text_pair="mail_body", label="TEAM").rows == [
        ("s", "b", "x"),
        ("t", "c", "y"),
    ]


def test_rows_without_text_or_label_are_counted(read, saved):
    found = read(saved("text,label\na,x\n,y\nb,\n  ,x\nc,y\n"))
    assert found.rows == [("a", "x"), ("c", "y")]
    assert "2 rows with no text (line 3, 5)" in found.said
    assert "1 row with no label (line 4)" in found.said


def test_labels_that_differ_in_case_or_spaces_are_one_class_unless_listed(read, saved):
    path = saved("text,label\na,Not ok\nb,not  OK\nc,Not ok\nd,fine\n")
    assert read(path).task.labels == ("fine", "Not ok")
    assert "'not  OK' as 'Not ok'" in read(path).warnings[0]
    assert [label for _, label in read(path, labels=["Not ok", "not  OK", "fine"]).rows][:2] == [
        "Not ok",
        "not  OK",
    ]


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        ("text,label\na,x\nb,y\n", {"text": "body"}, r"task\.text: .* no column 'body'.*'text', 'label'"),
        (
            "one,two,three\na,b,x\nc,d,y\n",
            {},
            r"the text and the label. Set task.text and task.label.*'one', 'two', 'three'",
        ),
        ("text,label\na,x\nb,x\n", {}, "a single class, 'x'"),
        ("text,label\na,x\nb,X\n", {}, "a single class"),
        ("", {}, "is empty"),
        ("text,label\n", {}, "has no rows"),
        ("good film,pos\nbad film,neg\nfine film,pos\n", {}, "Add a header"),
        ("text,label\na,x\nb, c,y\nd,y\n", {}, "line 3 has 3 cells"),
        ('text,label\na,x\n"open,y\nd,y\n', {}, "line 3: a quoted cell is not closed"),
        ("text,score\n" + "".join(f"a,{n}.5\n" for n in range(20)) + "b,high\n", {}, "line 22.*'high'"),
        ("text,score\na,0.5\nb,#DIV/0!\nc,2\n", {}, "line 3.*'#DIV/0!' is not a number"),
        ("text,text,label\na,b,x\nc,d,y\n", {}, "2 columns named 'text'"),
        ("text,label\na,x\nb,y\n", {"metrics": ["pearson"]}, r"task\.metrics.*does not suit"),
        ("text,label\na,x\nb,y\n", {"dev": None}, "too few rows"),
        ("text,label\na,x\nb,y\n", {"dev": "missing.csv"}, r"task\.dev: there is no file"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(read, saved, content, keys, message):
    with pytest.raises(UserError, match=message):
        read(saved(content), **keys)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl", "a.xls"])
def test_a_file_that_is_not_what_its_ending_says_is_refused(read, saved, name):
    with pytest.raises(UserError, match=name):
        read(saved("text,label\na,x\n", name))


def test_a_class_seen_only_in_dev_is_refused(read, saved):
    dev = saved("text,label\nc,x\nd,z\n", "dev.csv")
    with pytest.raises(UserError, match=r"dev\.csv, line 3: the class 'z'"):
        read(saved("text,label\na,x\nb,y\n"), dev=str(dev))


@pytest.mark.parametrize(
    ("line", "count", "message"),
    [
        (lambda n: "a" * MAX_ROW_LENGTH + "a,x", 1, "1,000,000 characters"),
        ("a,c{}".format, 2 * MAX_CLASSES, "10,000"),
    ],
)
def test_a_limit_is_refused_without_reading_on(read, saved, line, count, message):
    path = saved(
        "text,label\n" + "b,y\n" * 60 + "".join(f"{line(n)}\n" for n in range(count)) + "b,y\n" * 9000
    )
    path.write_bytes(path.read_bytes() + b"\xff")  # which a reader that went on would stumble on
    with pytest.raises(UserError, match=message):
        read(path)


def test_the_dev_split_is_fixed_stratified_and_apart_from_train(read, tmp_path):
    rows = [(f"text {n}", "rare" if n % 10 == 0 else "usual") for n in range(200)] + [("alone", "once")]
    data = read(write_csv(tmp_path / "a.csv", rows), dev=None).data
    train, dev = data.train.rows.tolist(), data.scored["dev"].rows.tolist()
    assert Counter(rows[row][1] for row in dev) == {"rare": 2, "usual": 18}
    assert sorted(train + dev) == list(range(201))
    assert [texts[0] for texts in data.scored["dev"].values("texts")] == [rows[row][0] for row in dev]
    assert dev[:4] == [6, 17, 19, 20]  # stored runs' ids depend on it


def test_a_changed_file_is_read_again(read, tmp_path):
    digests = {read(write_csv(tmp_path / "a.csv", reviews(6, seed))).data.digest for seed in (0, 1, 0)}
    assert len(digests) == 2


@pytest.mark.parametrize(
    "title", ["Customer survey, March 2024", "Exported,2024-03-01", "Review", "A, b\nC, d"]
)
@pytest.mark.parametrize("header", ["text,label", "Feedback,Verdict"])
def test_a_title_that_looks_like_a_header_is_passed_over(read, saved, title, header):
    path = saved("\n".join([title, header, *map(",".join, reviews(12))]))
    if (title, header) == ("Review", "Feedback,Verdict"):  # it may as well be one column of reviews
        with pytest.raises(UserError, match="cannot tell which column"):
            read(path)
    else:
        assert read(path).rows == reviews(12)


def test_pandas_index_is_no_column_of_text(read, tmp_path):
    rows = [(index, *row) for index, row in enumerate(reviews(8))]
    assert read(write_csv(tmp_path / "a.csv", rows, ("", "Feedback", "Verdict"))).rows == reviews(8)
    assert read(workbook(tmp_path / "a.xlsx", [(None, "text", "stars"), *rows])).rows == reviews(8)


@pytest.mark.parametrize("header", ["Text;Note", "Satz;Note"])
@pytest.mark.parametrize("cells", [["0,5", "1,25"], ["50%", "125 %"]])
def test_semicolons_with_decimal_commas_under_unknown_names(read, saved, header, cells):
    assert read(saved(f"{header}\ngut;{cells[0]}\nsehr gut;{cells[1]}\n")).rows == [
        ("gut", 0.5),
        ("sehr gut", 1.25),
    ]


def test_a_point_that_may_mark_thousands_is_asked_about_beside_semicolons(read, saved):
    with pytest.raises(UserError, match=r"'1\.200'.*task\.decimal"):
        read(saved("text;score\na;950\nb;1.200\n"))


def test_rows_that_a_stray_quote_joined_are_warned_of(read, saved):
    found = read(saved('text,label\n"Great,pos\nbad,neg\nit is 15",neg\nfine,pos\n'))
    assert "line 2: a quoted text holds lines that end like rows" in found.warnings[0]


def test_a_workbooks_errors_are_empty_cells(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a", "x"), ("#REF!", "x"), ("b", "#N/A"), ("c", "y")]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    found = read(tmp_path / "a.xlsx")
    assert found.rows == [("a", "x"), ("c", "y")]
    assert "1 row with no text (row 3)" in found.said
    assert "1 row with no label (row 4)" in found.said


def test_half_an_emoji_and_switches_in_json_lines(read, saved):
    path = saved(
        '{"text": "cut \\ud83d", "label": true}\n{"text": "\\ud83d\\ude00", "label": false}', "a.jsonl"
    )
    assert read(path, labels=[True, False]).rows == [("cut ?", "true"), ("😀", "false")]
