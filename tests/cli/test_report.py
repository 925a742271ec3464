"""Reports of real launches."""

import csv
import json
import shlex
import subprocess
import sys
from statistics import fmean

import pytest

from tests.support.launching import until
from tests.support.offline_wandb import offline_runs
from tests.support.probes import adding
from tests.support.reporting import markdown_rows, report_of, rows_of

pytestmark = pytest.mark.slow


def test_a_sweep_ends_with_a_report_whose_means_are_the_stored_ones(bench):
    grid = (
        "-m",
        "method=finetune,kd",
        "seed=1,2,3",
        "task=glue/sst2,glue/stsb",
        "lr=3e-3",
        "report.enabled=auto",
    )
    folder = bench.output_dir / "report"
    assert f"The report is {folder / 'report.html'}" in bench.launch(*grid).out

    table = {row["method"].split()[0]: row for row in markdown_rows((folder / "results.md").read_text())}
    with (folder / "results.csv").open(newline="") as file:
        lines = [
            line for line in csv.DictReader(file) if line["role"] == "student" and line["primary"] == "True"
        ]
    assert len(lines) == 4
    for line in lines:
        own = [run.result for run in bench.students()]
        own = [
            result for result in own if (result["method"], result["task"]) == (line["method"], line["task"])
        ]
        mean = fmean(result["metrics"]["dev"][line["metric"]] for result in own)
        assert float(line["mean"]) == pytest.approx(mean, abs=1e-12)
        heading = rf"{line['task']} \[incomplete train, dev\] {line['metric']}"
        assert table[line["method"]][heading].startswith(f"{100 * mean:.2f} ± ")
        assert len({result["seedless_id"] for result in own}) == 1
        planned = bench.plan(*shlex.split(line["command"])[3:])
        assert {run.spec.id for run in planned.students} == {result["id"] for result in own}
    assert {"latency-glue-sst2.pdf", "curve-glue-stsb-terms-task.pdf"} <= {
        path.name for path in folder.glob("*/*")
    }

    # The command writes the same, and without a deep-learning library.
    again = bench.output_dir / "again"
    script = "import sys; from kdbench.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    arguments = ["report", bench.output_dir, "--out", again]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, capture_output=True)
    for name in ("report.html", "results.md", "results.tex", "results.csv"):
        assert (again / name).read_bytes() == (folder / name).read_bytes()


def test_a_single_run_writes_none(bench):
    bench.launch("method=finetune", "report.enabled=auto")
    assert not (bench.output_dir / "report").exists()


def test_answers_to_questions_are_bootstrapped_too(bench):
    bench.launch("-m", "method=finetune", "task=squad_v2", "seed=1,2", "lr=1e-5,1e-2", "max_length=128")
    report = report_of(bench.output_dir, "finetune lr=1e-05")
    (contrast,) = report.contrasts.values()
    assert contrast.interval[0] <= contrast.difference <= contrast.interval[1]


def test_a_report_during_a_sweep_shows_what_is_missing(bench, start, gate):
    bench.launch("method=finetune")
    start("-m", "method=finetune", "seed=1,2", *adding("Gate"))
    until(gate.arrivals)
    report = report_of(bench.output_dir)
    assert sorted(row["state"] for row in rows_of(report, "flaws") if row["state"] != "collapsed") == [
        "running",
        "waiting",
    ]
    assert "2 missing" in "".join(
        row["glue/sst2 [incomplete train, dev] accuracy"] for row in rows_of(report)
    )


def test_a_seed_that_fails_in_a_later_launch_is_counted_in_its_cell(bench, monkeypatch):
    bench.launch("-m", "method=finetune", "seed=1,2")
    monkeypatch.setattr("kdbench.training.execute.train", lambda *_: 1 / 0)
    bench.attempt("method=finetune", "seed=3")
    (row,) = rows_of(report_of(bench.output_dir))
    assert "1 failed" in row["glue/sst2 [incomplete train, dev] accuracy"].partition("(2)")[2]


def test_a_wrong_folder_or_name_says_so(bench, tmp_path):
    run = bench.train("method=finetune")
    (tmp_path / "file").touch()
    for arguments, message in [
        ([tmp_path / "nowhere"], "is no folder"),
        ([tmp_path], "holds no runs"),
        ([run.folder], f"Name that instead: {bench.output_dir}"),
        ([bench.output_dir, "--sweep", "x"], "there is no sweep x"),
        ([bench.output_dir, "--task", "sst2"], "There are: glue/sst2"),
        ([bench.output_dir, "--baseline", "finetnue"], "finetune"),
        ([bench.output_dir, "--out", tmp_path / "file"], "cannot write to"),
    ]:
        finished = bench.call("report", *arguments)
        assert (finished.status, message in finished.err) == (2, True), finished.err
    assert not (tmp_path / "nowhere").exists()


def test_wandb_gets_keys_to_group_by_a_summary_run_and_a_dashboard(bench, tmp_path):
    grid = (
        "-m",
        "method=finetune",
        "train.warmup=0,0.5",
        "seed=1,2",
        "report.enabled=auto",
        "wandb.mode=offline",
    )
    bench.launch(*grid)
    bench.launch(*grid)
    *students, summary = offline_runs(bench.output_dir)
    assert [run.info.job_type for run in (*students, summary)] == ["student"] * 4 + ["summary"]
    assert len({run.info.run_group for run in (*students, summary)}) == 1
    assert [(run.config["variant"], run.config["train_warmup"], run.config["seed"]) for run in students] == [
        (f"finetune train.warmup={warmup}", warmup, seed) for warmup in (0, 0.5) for seed in (1, 2)
    ]

    (folder,) = bench.output_dir.glob(f"wandb/offline-run-*-{summary.info.run_id}/files")
    logged = summary.history[0]
    table = json.loads((folder / logged["tables/scores.path"]).read_text())
    expected = rows_of(report_of(bench.output_dir))
    assert [dict(zip(table["columns"], row, strict=True)) for row in table["data"]] == expected
    assert (folder / logged["figures/knob-train-warmup-glue-sst2.path"]).read_bytes().startswith(b"\x89PNG")

    assert "WANDB_MODE is offline" in bench.call("dashboard", bench.output_dir).err
    assert bench.call("dashboard", bench.output_dir, "--json", tmp_path / "views.json").status == 0
    (view,) = json.loads((tmp_path / "views.json").read_text()).values()
    sections = view["section"]["panelBankConfig"]["sections"]
    panels = {panel["viewType"]: panel["config"] for section in sections for panel in section["panels"]}
    columns = [column["accessor"] for column in panels["Parallel Coordinates Plot"]["columns"]]
    assert columns == ["config:train_warmup.value", "summary:score"]
    for config in (panel["config"] for section in sections[1:] for panel in section["panels"]):
        assert config["groupBy"].removesuffix(".value") in students[0].config
        assert set(config["metrics"]) <= students[0].summary.keys() | students[0].history[0].keys()
    assert all(
        run.config["run_id"] in json.dumps(view["section"]["runSets"][0]["filters"]) for run in students
    )
