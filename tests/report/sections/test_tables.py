import json
import os
import shutil

import numpy as np
import pytest

from kdbench.runs.manifest import Pick
from kdbench.runs.store import Store
from tests.support.reporting import report_of, rows_of
from tests.support.simulated import DEV_ROWS

SST2 = "glue/sst2 accuracy"


def students(root):
    return [cell for cell in report_of(root).study.cells if cell.role == "student"]


@pytest.mark.parametrize(
    "difference",
    [
        {"lr": 1e-4},
        {"train": {"warmup": 0.1}},
        {"max_train": 100},
        {"changes": {"data_digest": "other rows"}},
        {"changes": {"term_sources": {"task": "0", "soft": "edited"}}},
        {"changes": {"hardware": {"precision": "bf16"}}},
        {
            "changes": {
                "teacher": {
                    "checkpoint": "google-bert/bert-base-uncased",
                    "run": None,
                    "layers": 12,
                    "parameters": 1,
                    "weights_digest": "retrained",
                }
            }
        },
    ],
    ids=["lr", "nested", "max_train", "rows", "code", "precision", "teacher"],
)
def test_runs_that_differ_in_more_than_the_seed_are_never_averaged(simulated, difference):
    simulated.seeds(2)
    simulated.run(seed=3, **difference)
    report = report_of(simulated.root)
    cells = [cell for table in report.study.tables for cell in table.groups if cell.role == "student"]
    assert sorted(len(cell.entries) for cell in cells) == [1, 2]
    assert len({(cell.label, report.study.titles[cell.column]) for cell in cells}) == 2


def test_where_and_how_a_run_was_made_does_not_part_seeds(simulated):
    simulated.run(seed=1, beta=1)
    simulated.run(seed=2, beta=1.0, output_dir="/else/where", keep="none", log={"every": 1})
    simulated.run(seed=3, beta=1, changes={"seedless_id": "a"})
    assert [len(cell.entries) for cell in students(simulated.root)] == [3]


def test_a_checkpoint_that_changed_under_its_name_parts_seeds(simulated):
    simulated.run(seed=1, changes={"seedless_id": "before"})
    simulated.run(seed=2, changes={"seedless_id": "after"})
    simulated.run("ckd", seed=1)
    simulated.run("ckd", seed=1, changes={"weights_digest": "again"})
    assert len({cell.label for cell in students(simulated.root)}) == 4


def test_the_table_has_the_teacher_the_undistilled_student_and_the_share_kept(simulated):
    runs = simulated.seeds(method="kd")
    simulated.seeds(2, method="finetune")
    scores = [100 * Store(simulated.root).run(run).result()["metrics"]["dev"]["accuracy"] for run in runs]
    teacher, alone, distilled = rows_of(report_of(simulated.root))
    assert (teacher["method"], teacher[SST2]) == ("teacher: bert-base-uncased", "90.00")
    assert alone["method"] == "finetune (undistilled)"
    assert distilled[SST2] == f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f} (3)"
    assert distilled["of teacher"] == f"{np.mean(scores) / 90:.1%}"


def test_a_search_gives_one_row_with_its_picks_and_its_trials_are_no_results(simulated):
    trials = [simulated.run(task=task, seed=1000, lr=lr) for task in ("a", "b") for lr in (0.1, 0.2)]
    simulated.seeds(task="a", lr=0.1)
    simulated.seeds(task="b", lr=0.2)
    sweep = simulated.sweep(trials=trials)
    sweep.stages[0].picks.append(Pick(group={}, tried=2, finished=2, settings={"lr": 0.1}, runs=[], score=0))
    sweep.save(Store(simulated.root))
    report = report_of(simulated.root)
    _, row = rows_of(report)
    assert (row["method"], row["a accuracy"][-3:], row["b accuracy"][-3:]) == ("kd", "(3)", "(3)")
    assert [row["settings"] for row in rows_of(report, "details") if row["method"] == "kd"] == [
        "lr=0.1",
        "lr=0.2",
    ]
    assert {"knob-lr-a", "knob-lr-b"} <= {figure.name for figure in report.document.figures}

    for temperature in (1, 4):
        simulated.run(task="a", temperature=temperature)
    simulated.sweep()
    later = report_of(simulated.root)
    assert row | {"method": "kd, tuned"} in rows_of(later)
    assert "knob-temperature-a" in {figure.name for figure in later.document.figures}


def test_a_later_sweep_that_shares_runs_changes_neither_their_name_nor_their_failures(simulated):
    runs = simulated.seeds(2)
    simulated.planned("waits", method="kd", task="glue/sst2", seed=3)
    for settings in simulated.settings.values():
        settings["case"] = "plain"
    first = Store(simulated.root).sweep(simulated.sweep().id) / "manifest.json"
    os.utime(first, (0, 0))
    before = rows_of(report_of(simulated.root))
    for seed, run in enumerate(runs):
        simulated.planned(run, seed=seed)
    simulated.sweep()
    assert rows_of(report_of(simulated.root)) == before
    assert (before[1]["method"], before[1][SST2][-15:]) == ("plain", "(2) [1 missing]")


def test_the_glue_average_needs_every_task(simulated):
    for method, left_out in {"all": (), "eight": ("wnli",), "no_rte": ("rte",)}.items():
        for task in DEV_ROWS.keys() - left_out:
            metrics = {"dev": {"spearman" if task == "stsb" else "accuracy": 0.8}}
            metrics["dev"] |= {"f1": 0.96} if task in ("mrpc", "qqp") else {}
            simulated.run(method, f"glue/{task}", changes={"metrics": metrics})
    rows = {row["method"]: row for row in rows_of(report_of(simulated.root))}
    averages = {name: (rows[name]["GLUE average"], rows[name]["GLUE average without WNLI"]) for name in rows}
    assert averages["all"] == ("81.78", "82.00")
    assert (averages["eight"][0], averages["eight"][1], averages["no_rte"]) == (
        "",
        averages["all"][1],
        ("", ""),
    )


def test_failed_missing_and_collapsed_runs_stay_visible(simulated):
    simulated.seeds(2)
    simulated.run(seed=3, predictions=np.ones(400, dtype=int))
    simulated.planned("waits", method="kd", task="glue/sst2", seed=4)
    failed = simulated.planned("fails", method="ckd", task="glue/sst2", seed=1)
    failed.mkdir()
    (failed / "failure.json").write_text(json.dumps({"error": "the term word_pair is not finite"}))
    simulated.sweep()
    report = report_of(simulated.root)
    cells = {row["method"]: row[SST2] for row in rows_of(report)}
    assert cells["kd"].endswith("(3) [1 collapsed, 1 missing]")
    assert cells["ckd"] == "[1 failed]"
    flaws = {row["state"]: row for row in rows_of(report, "flaws")}
    assert flaws.keys() == {"failed", "waiting", "collapsed"}
    assert flaws["failed"]["cause"] == "the term word_pair is not finite"


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("result.json", '{"format": 1, "id"'),
        ("result.json", "[]"),
        ("result.json", {"metrics": {"dev": {"accuracy": float("nan")}}}),
        ("result.json", {"primary_metric": "unknown"}),
        ("result.json", {"teacher_metrics": None}),
        ("result.json", {"format": 2}),
        ("result.json", {"finished": None}),
        ("result.json", {"command": "kdbench run 'seed"}),
        ("config.yaml", "a: [b"),
        ("config.yaml", ""),
    ],
)
def test_a_damaged_run_is_named_and_skipped(simulated, file, content):
    damaged, *_ = simulated.seeds()
    simulated.sweep()
    path = simulated.root / "runs" / damaged / file
    path.write_text(
        content if isinstance(content, str) else json.dumps(json.loads(path.read_text()) | content)
    )
    report = report_of(simulated.root)
    assert rows_of(report)[1][SST2].endswith("(2) [1 damaged]")
    assert [(row["run"], row["state"]) for row in rows_of(report, "flaws")] == [(damaged, "damaged")]


def test_without_its_predictions_or_curve_a_score_counts_but_supports_no_claim(simulated):
    simulated.seeds(5, skill=0)
    run, *_ = simulated.seeds(5, method="ckd", skill=2)
    shutil.rmtree(simulated.root / "runs" / run / "predictions")
    (simulated.root / "runs" / run / "metrics.jsonl").write_text("{")
    report = report_of(simulated.root)
    assert run in report.study.reading.problems[0]
    assert rows_of(report, "differences")[0]["verdict"] == "no predictions: no claim"
    assert (
        report.document.sections[0].findings[0].endswith("Too few seeds or predictions for a claim: 1 row.")
    )


def test_published_scores_say_what_keeps_them_from_being_comparable(simulated):
    def verdicts(**narrowing):
        rows = rows_of(report_of(simulated.root, **narrowing), "published")
        return {
            (row["method"], row["source"].split(":")[0]): (row["published"], row["comparable"])
            for row in rows
        }

    simulated.run("fsd", "glue/rte")
    simulated.run("ckd", "glue/rte")
    simulated.run("fcd", "glue/rte")
    simulated.sweep("full")
    simulated.run("fsd", "glue/rte", max_train=10, changes={"complete": {"train": False, "dev": True}})
    simulated.sweep("part")
    full = verdicts(only=["full"])
    assert full["fsd", "fsd, Table 2"] == ("66.61", "same data and models")
    assert full["teacher: bert-base-uncased", "fsd, Table 2"] == ("66.79", "same data and models")
    assert "other student" in full["ckd", "ckd, Table 1"][1]
    assert "theirs is on test" in full["fcd", "fcd, Table 1"][1]
    assert verdicts(only=["part"])["fsd", "fsd, Table 2"][1] == "not comparable: not the full data"


def test_two_knobs_give_a_heat_map_unless_they_only_vary_together(simulated):
    for lr in (0.1, 0.2):
        simulated.run("tied", lr=lr, beta=lr)
        for beta in (1, 2):
            simulated.run("crossed", lr=lr, beta=beta)
    simulated.sweep()
    names = [figure.name for figure in report_of(simulated.root).document.figures]
    assert [name for name in names if name.startswith("heat")] == ["heat-crossed-lr-beta-glue-sst2"]
