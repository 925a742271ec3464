"""The manual's tables of results against docs/results/runs.csv."""

import csv
import re
from statistics import mean, stdev

from kdbench.report.collected.pooling import pooled
from tests.support.launching import ROOT

FILE = ROOT / "docs/results/runs.csv"
SWEEPS = {"One-to-One": "one_to_one/", "FSD": "fsd/", "The demo": "quickstart", "The testbed": "testbed"}
TASKS = {"CoLA": "glue/cola", "support messages": "demo", "SST-2": "glue/sst2", "STS-B": "glue/stsb"}
ROW = re.compile(rf"^\| ({'|'.join(SWEEPS)}), ([^|]+) \| `?(\w+)`?[^|]* \| (.+) \|$", re.MULTILINE)


def measured():
    """Returns the cells of each table row: the score with its spread, the seeds, and the paper's score."""
    groups = {}
    with FILE.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            (sweep,) = (name for name, prefix in SWEEPS.items() if row["sweep"].startswith(prefix))
            groups.setdefault((sweep, row["task"], row["case"]), []).append(row)
    cells = {}
    for key, rows in groups.items():
        assert len({row["group"] for row in rows}) == 1, f"{key} mixes runs that differ in more than the seed"
        scores = [100 * float(row["score"]) for row in rows]
        spread = f" ± {stdev(scores):.2f}" if len(scores) > 1 else ""
        published = [f"{100 * float(rows[0]['published']):.2f}"] if rows[0]["published"] else []
        cells[key] = [f"{mean(scores):.2f}{spread}", str(len(scores)), *published]
    return cells


def shown(page):
    rows = ROW.findall((ROOT / page).read_text("utf-8"))
    return {(sweep, TASKS[task], case.lower()): cells.split(" | ") for sweep, task, case, cells in rows}


def test_the_results_page_has_every_run_of_the_file():
    assert shown("docs/results.md") == measured()


def test_the_readme_has_every_run_that_a_paper_has_too():
    assert shown("README.md") == {key: cells for key, cells in measured().items() if len(cells) == 3}


def test_the_file_is_unedited_and_names_each_runs_commit():
    with FILE.open(newline="", encoding="utf-8") as file:
        commits = [row["commit"] for row in csv.DictReader(file)]
    assert len(pooled(None, [FILE], "utf-8").entries) == len(commits)
    assert all(re.fullmatch("[0-9a-f]{40}", commit) for commit in commits)
