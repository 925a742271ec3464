"""The manual's tables of results against docs/results/runs.csv."""

import csv
import json
import re
from statistics import mean, stdev

from kdbench.report.collected.pooling import pooled
from tests.support.launching import ROOT

FILE = ROOT / "docs/results/runs.csv"
SWEEPS = {
    "One-to-One": "one_to_one/",
    "FSD": "fsd/",
    "Equal terms": "equal",
    "The demo": "quickstart",
    "The testbed": "testbed",
}
TASKS = {name: f"glue/{name.lower().replace('-', '')}" for name in ("CoLA", "SST-2", "STS-B", "QQP")}
TASKS["support messages"] = "demo"
# The sweeps whose tables show two scores: the name of each, and the split and metric of the second score.
LISTS = {"tokens": ("WNUT-17", "test", "entity_f1"), "multilabel": ("GoEmotions", "dev", "micro_f1")}
ROW = re.compile(rf"^\| ({'|'.join(SWEEPS)}), ([^|]+) \| `?(\w+)`?[^|]* \| (.+) \|$", re.MULTILINE)


def seed_groups(of_lists):
    """Returns the rows of each sweep, task, case and precision, without the trials of searches."""
    groups = {}
    with FILE.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["role"] != "trial" and (row["sweep"] in LISTS) == of_lists:
                precision = json.loads(row["record"])["result"]["hardware"]["precision"]
                groups.setdefault((row["sweep"], row["task"], row["case"], precision), []).append(row)
    for key, rows in groups.items():
        assert len({row["group"] for row in rows}) == 1, f"{key} mixes runs that differ in more than the seed"
    return groups


def cell(fractions):
    scores = [100 * float(fraction) for fraction in fractions]
    return f"{mean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def measured():
    """Returns each table row: what it shows, the score with its spread, the seeds, and the paper's score."""
    table = []
    for (sweep, task, case, _), rows in seed_groups(of_lists=False).items():
        (name,) = (name for name, prefix in SWEEPS.items() if sweep.startswith(prefix))
        published = [cell([rows[0]["published"]])] if rows[0]["published"] else []
        table.append((name, task, case, [cell(row["score"] for row in rows), str(len(rows)), *published]))
    return sorted(table)


def shown(page):
    rows = ROW.findall((ROOT / page).read_text("utf-8"))
    return sorted((sweep, TASKS[task], case.lower(), cells.split(" | ")) for sweep, task, case, cells in rows)


def test_the_results_page_has_every_run_of_the_file():
    assert shown("docs/results.md") == measured()


def test_the_results_page_has_both_scores_of_the_runs_on_tags_and_labels():
    expected = set()
    for (sweep, _, case, _), rows in seed_groups(of_lists=True).items():
        name, split, metric = LISTS[sweep]
        second = (json.loads(row["record"])["result"]["metrics"][split][metric] for row in rows)
        model = "Teacher" if case == "teacher" else f"`{case}`"
        expected.add(
            f"| {name} | {model} | {cell(row['score'] for row in rows)} | {cell(second)} | {len(rows)} |"
        )
    names = "|".join(name for name, *_ in LISTS.values())
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert set(re.findall(rf"^\| (?:{names}) \| (?:Teacher|`).*$", page, re.MULTILINE)) == expected
    assert len(expected) == 8


def test_the_readme_has_every_run_that_a_paper_has_too():
    assert shown("README.md") == [row for row in measured() if len(row[-1]) == 3]


def test_the_file_is_unedited_and_names_each_runs_commit():
    with FILE.open(newline="", encoding="utf-8") as file:
        commits = [row["commit"] for row in csv.DictReader(file)]
    assert len(pooled(None, [FILE], "utf-8").entries) == len(commits)
    assert all(re.fullmatch("[0-9a-f]{40}", commit) for commit in commits)
