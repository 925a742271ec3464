"""Files of runs: written by `kdbench collect`, joined, saved by spreadsheets, and reported."""

import csv
import json

import numpy as np
import pytest

from kdbench.cli import main
from kdbench.errors import UserError
from kdbench.report.collected.pooling import narrowed, pooled
from kdbench.report.results.records import read_store
from kdbench.report.writing import Report
from kdbench.runs.manifest import Pick
from kdbench.runs.store import Store
from tests.support.reporting import report_of, rows_of
from tests.support.simulated import Simulated


@pytest.fixture
def file(tmp_path):
    return tmp_path / "results" / "runs.csv"


def collect(file, *words):
    assert main(["collect", str(file), *map(str, words)]) == 0
    return read(file)


def read(file, **dialect):
    with file.open(newline="", encoding="utf-8-sig") as opened:
        return list(csv.DictReader(opened, **dialect))


def save(file, rows, encoding="utf-8", **dialect):
    with file.open("w", newline="", encoding=encoding) as opened:
        writer = csv.DictWriter(opened, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)


def reported(*files, store=None):
    return Report.from_runs(pooled(store and read_store(Store(store)), files))


def unordered(report, table="scores"):
    return sorted(rows_of(report, table), key=repr)


@pytest.mark.slow
def test_a_file_gives_the_tables_and_tests_of_its_store(simulated, file):
    trials = [simulated.run("ckd", seed=1000, lr=lr) for lr in (0.1, 0.2)]
    simulated.seeds(4, method="ckd", lr=0.2, skill=2)
    sweep = simulated.sweep("searched", trials)
    sweep.stages[0].picks.append(Pick(group={}, tried=2, finished=2, settings={"lr": 0.2}, runs=[], score=0))
    sweep.save(Store(simulated.root))
    simulated.seeds(4, skill=0)
    simulated.run("ckd", predictions=np.ones(400, dtype=int))
    simulated.sweep("plain")
    rows = collect(file, simulated.root)
    assert {row["id"] for row in rows if row["role"] == "trial"} == set(trials)

    ours, stored = reported(file), report_of(simulated.root)
    for table in ("scores", "differences", "flaws"):
        assert unordered(ours, table) == unordered(stored, table)
    verdicts = {row["method"]: row["verdict"] for row in rows_of(ours, "differences")}
    assert verdicts == {"ckd, tuned": "better", "ckd": "one seed: no claim"}
    assert len(narrowed(ours.study.reading, ["searched"]).entries) == 6
    with pytest.raises(UserError, match="There are: glue/sst2"):
        narrowed(ours.study.reading, task="imdb")


def test_without_predictions_there_is_a_t_test_but_no_claim(simulated, file):
    simulated.seeds(task="glue/stsb", skill=0)
    simulated.seeds(method="ckd", task="glue/stsb", skill=2)
    collect(file, simulated.root)
    report = reported(file)
    (row,), (stored,) = rows_of(report, "differences"), rows_of(report_of(simulated.root), "differences")
    assert (row["p, after Holm"], row["verdict"]) == (stored["p, after Holm"], "no predictions: no claim")
    assert any("without their predictions" in note for note in report.document.sections[0].notes)
    assert rows_of(reported(file, store=simulated.root), "differences")[0]["verdict"] == "better"


@pytest.mark.parametrize("through_a_file", [False, True])
def test_labels_stay_behind_on_request(simulated, file, through_a_file):
    simulated.seeds(skill=0)
    simulated.seeds(method="ckd", skill=2)
    whole = file.with_name("whole.csv")
    assert all(json.loads(row["record"])["answers"] for row in collect(whole, simulated.root))
    rows = collect(file, whole if through_a_file else simulated.root, "--without-labels")
    assert {json.loads(row["record"])["answers"] for row in rows} == {None}
    assert rows_of(reported(file), "differences")[0]["verdict"] == "no predictions: no claim"


def test_runs_that_differ_in_more_than_the_seed_stay_apart(simulated, file):
    simulated.seeds(2)
    teacher = {"checkpoint": "other", "run": None, "layers": 12, "parameters": 1, "weights_digest": "again"}
    simulated.run(seed=3, train={"warmup": 0.1})
    changes = {"teacher": teacher, "term_sources": {"soft": "1"}, "data_digest": "x", "hardware": {}}
    for seed, (key, value) in enumerate(changes.items(), 4):
        simulated.run(seed=seed, changes={key: value})
    assert len({row["group"] for row in collect(file, simulated.root)}) == 6
    cells = [cell for cell in reported(file).study.cells if cell.role == "student"]
    assert sorted(len(cell.entries) for cell in cells) == [1, 1, 1, 1, 1, 2]


def test_collecting_again_adds_only_what_is_new(simulated, file, capsys):
    simulated.seeds(2, changes={"versions": {"commit": "trained"}})
    collect(file, simulated.root)
    before = file.read_bytes()
    collect(file, simulated.root)
    assert file.read_bytes() == before
    simulated.run(seed=3)
    simulated.planned("waits", method="kd", seed=4)
    simulated.sweep()
    rows = collect(file, simulated.root, "--commit", "given")
    assert file.read_bytes().startswith(before)
    assert [row["commit"] for row in rows] == ["trained", "trained", "given"]
    assert "no row, for 1 run (waits)" in capsys.readouterr().err
    assert [path.name for path in file.parent.iterdir()] == [file.name]


def test_two_machines_files_may_be_joined_in_any_way(simulated, file, tmp_path, capsys):
    other, theirs = Simulated(tmp_path / "other", generator=np.random.default_rng(1)), tmp_path / "theirs.csv"
    simulated.run(seed=1)
    twice = simulated.run(seed=2)
    assert other.run(seed=2) == twice
    other.run(seed=3)
    ours = collect(file, simulated.root)
    save(theirs, [dict(reversed(row.items())) for row in collect(theirs, other.root)], "utf-8-sig")
    joined, conflicted = tmp_path / "joined.csv", tmp_path / "conflicted.csv"
    joined.write_bytes(file.read_bytes() * 2 + theirs.read_bytes())
    conflicted.write_bytes(file.read_bytes() + b"=======\n" + theirs.read_bytes() + b">>>>>>> theirs\n")

    expected = reported(file, theirs)
    assert rows_of(expected)[1]["glue/sst2 accuracy"].endswith("(3)")
    assert f"run {twice} was trained twice" in expected.study.reading.problems[0]
    for report in (reported(joined), reported(conflicted), reported(theirs, store=simulated.root)):
        assert rows_of(report) == rows_of(expected)
    capsys.readouterr()
    merged = collect(file, theirs)
    assert (merged[:2], len(merged)) == (ours, 3)
    assert f"keeps its rows of 1 run ({twice})" in capsys.readouterr().err
    assert rows_of(reported(file)) == rows_of(expected)


def test_a_spreadsheets_copy_is_read_and_added_to(simulated, file):
    ids = {"1234567890123456": "1,23457E+15", "0012e00000000003": "12000"}
    for run, number in zip(simulated.seeds(2, method="=1+1"), ids, strict=True):
        folder = (simulated.root / "runs" / run).rename(simulated.root / "runs" / number)
        result = json.loads((folder / "result.json").read_text())
        (folder / "result.json").write_text(json.dumps(result | {"id": number}))
    rows = collect(file, simulated.root)
    assert rows[0]["method"] == "'=1+1"
    before = rows_of(reported(file))
    for row in rows:
        percent = f"{float(row['score']):.1%}".replace(".", ",")
        row.update(id=ids[row["id"]], score=percent, seed=f"{row['seed']},00", method="2", Notes="naïve")
    save(file, [dict(reversed(row.items())) for row in rows], "utf-8-sig", delimiter=";")
    file.write_bytes(saved := file.read_bytes().rstrip())
    assert rows_of(reported(file)) == before
    assert set(reported(file).study.reading.entries) == set(ids)

    new = simulated.run("=1+1", seed=3)
    assert main(["collect", str(file), str(simulated.root)]) == 0
    assert file.read_bytes().startswith(saved)
    assert [row["id"] for row in read(file, delimiter=";")[2:]] == [new]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda row: row | {"score": "0.99"}, "line 2: score is '0.99', but the run's record has 0.7"),
        (lambda row: row | {"seed": "7"}, "line 2: seed is '7'"),
        (lambda row: row | {"case": "mine"}, "use --name"),
        (lambda row: row | {"record": row["record"][:500]}, "line 2: its record is missing, cut or edited"),
        (lambda row: row | {"record": row["record"].replace("fp32", "bf16")}, "cut or edited"),
        (lambda row: row | {"record": row["record"].replace('"format":1', '"format":2')}, "newer kdbench"),
        (lambda row: {key: row[key] for key in ("id", "task", "score")}, "no column named record"),
    ],
)
def test_an_edited_row_is_refused(simulated, file, edit, message, capsys):
    simulated.run()
    save(file, [edit(*collect(file, simulated.root))])
    before = file.read_bytes()
    for words in (["report", file], ["collect", file, simulated.root]):
        assert main(list(map(str, words))) == 2
        assert message in capsys.readouterr().err
    assert file.read_bytes() == before


def test_a_row_has_the_published_score_of_its_sweep_on_that_split(simulated, file):
    def launched(name, case, method, task, **settings):
        run = simulated.run(method, task, **settings)
        simulated.settings[run]["case"] = case
        sweep = simulated.sweep(name.replace("/", "_"))
        sweep.model_copy(update={"command": f"kdbench run sweep={name}"}).save(Store(simulated.root))
        return run

    tested = {"metrics": {"dev": {"accuracy": 0.8, "f1": 0.9}, "test": {"accuracy": 0.7, "f1": 0.85}}}
    runs = [
        launched("fcd/main", "finetune", "finetune", "glue/mrpc", changes=tested),
        launched("fcd/main", "finetune", "finetune", "glue/rte"),
        launched("fsd/baselines", "vkd", "kd", "glue/rte"),
        launched("fsd/baselines", "vkd", "kd", "glue/rte", changes={"complete": {"dev": False}}),
    ]
    rows = {row["id"]: row for row in collect(file, simulated.root)}
    assert [
        [rows[run][key] for key in ("sweep", "case", "split", "metric", "published")] for run in runs
    ] == [
        ["fcd/main", "finetune", "test", "f1", "0.837"],
        ["fcd/main", "finetune", "dev", "accuracy", ""],
        ["fsd/baselines", "vkd", "dev", "accuracy", "0.654"],
        ["fsd/baselines", "vkd", "dev", "accuracy", ""],
    ]
    assert rows[runs[0]]["score"] == "0.85"
    report = Report.from_runs(narrowed(pooled(None, [file]), ["fcd/main"], "glue/mrpc"))
    (beside,) = (row for row in rows_of(report, "published") if row["source"].endswith(": BERT-small6"))
    assert (beside["split"], beside["ours"], beside["comparable"]) == (
        "test",
        "85.00",
        "same data and models",
    )


@pytest.mark.slow
def test_real_runs_travel_with_their_commit_and_their_mark(bench, file, tmp_path, monkeypatch):
    monkeypatch.setattr("kdbench.report.document.Document.figures", property(lambda _: iter(())))
    monkeypatch.setattr("kdbench.report.writing.as_page", lambda *_: "")
    closing = bench.launch("-m", "seed=1,2").out
    assert (
        " ".join(closing.split()).count("official splits (incomplete: train, dev)") == 3
    )  # in each run's log
    score = bench.students()[0].result["metrics"]["dev"]["accuracy"]
    assert f"{100 * score:.2f}‡" in closing
    assert "‡ Incomplete official splits: train, dev." in " ".join(closing.split())

    rows = collect(file, bench.output_dir)
    assert [(row["method"], row["incomplete"]) for row in rows] == [
        (method, "train dev") for method in ("teacher", "kd", "kd")
    ]
    assert float(rows[1]["score"]) == score
    assert {row["commit"] for row in rows} == {bench.students()[0].result["versions"].get("commit", "")}
    assert str(bench.output_dir) not in file.read_text()
    assert all(json.loads(row["record"])["answers"] for row in rows)
    for name, source in (("from-file", file), ("from-store", bench.output_dir)):
        assert bench.call("report", source, "--name", "kd=KD", "--out", tmp_path / name).status == 0
    first, second = (
        (tmp_path / name / "tables/scores.tex").read_text() for name in ("from-file", "from-store")
    )
    assert first == second
    assert "\nKD & " in first
