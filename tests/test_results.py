"""The manual's tables of results against docs/results/runs.csv."""

import csv
import json
import re
from statistics import mean, stdev

from kdbench.report.collected.pooling import narrowed, pooled
from kdbench.report.results.comparison import Comparison
from kdbench.report.stats.contrasts import contrasts_of
from tests.support.launching import ROOT

FILE = ROOT / "docs/results/runs.csv"
SWEEPS = {
    "One-to-One": "one_to_one/",
    "FSD": "fsd/",
    "FCD": "fcd/",
    "Equal terms": "equal",
    "The demo": "quickstart",
    "The testbed": "testbed",
}
TASKS = {name: f"glue/{name.lower().replace('-', '')}" for name in ("CoLA", "MRPC", "SST-2", "STS-B", "QQP")}
TASKS["support messages"] = "demo"
# The sweeps whose tables show two scores: the name of each, and the split and metric of the second score.
LISTS = {"tokens": ("WNUT-17", "test", "entity_f1"), "multilabel": ("GoEmotions", "dev", "micro_f1")}
ROW = re.compile(rf"^\| ({'|'.join(SWEEPS)}), ([^|]+) \| `?(\w+)`?[^|]* \| (.+) \|$", re.MULTILINE)
CONTRAST = re.compile(r"^\| `(\w+)`[^|]* \| `(\w+)` \| (\S+) \| (\S+) \| (\S+) \|", re.MULTILINE)


def file_rows():
    with FILE.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def result_of(row):
    return json.loads(row["record"])["result"]


def seed_groups(of_lists):
    """Returns the rows of each sweep, task, case, precision and cut, without the trials of searches."""
    groups = {}
    for row in file_rows():
        if row["role"] != "trial" and (row["sweep"] in LISTS) == of_lists:
            result = result_of(row)
            variant = result["hardware"]["precision"], result["model"]["origin"]
            groups.setdefault((row["sweep"], row["task"], row["case"], variant), []).append(row)
    for key, rows in groups.items():
        assert len({row["group"] for row in rows}) == 1, f"{key} mixes runs that differ in more than the seed"
    return groups


def cell(fractions):
    scores = [100 * float(fraction) for fraction in fractions]
    return f"{mean(scores):.2f}" + (f" ± {stdev(scores):.2f}" if len(scores) > 1 else "")


def measured():
    """Returns each table row: what it shows, the score with its spread, the seeds, and the paper's score."""
    table, known_weights = [], {result_of(row)["weights_digest"] for row in file_rows()}
    for (sweep, task, case, _), rows in seed_groups(of_lists=False).items():
        (name,) = (name for name, prefix in SWEEPS.items() if sweep.startswith(prefix))
        published = [cell([rows[0]["published"]])] if rows[0]["published"] else []
        table.append((name, task, case, [cell(row["score"] for row in rows), str(len(rows)), *published]))
        result = result_of(rows[0])
        # A teacher that was trained again has no row of its own: its students carry its scores.
        if "teacher" in result and result["teacher"]["weights_digest"] not in known_weights:
            known_weights.add(result["teacher"]["weights_digest"])
            score = result["teacher_metrics"][rows[0]["split"]][rows[0]["metric"]]
            table.append((name, task, "teacher", [cell([score]), "1"]))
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
        second = (result_of(row)["metrics"][split][metric] for row in rows)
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


def test_the_readme_has_the_testbeds_means():
    means = {
        (task, case): f"{100 * mean(float(row['score']) for row in rows):.1f}"
        for (sweep, task, case, _), rows in seed_groups(of_lists=False).items()
        if sweep == "testbed"
    }
    page = (ROOT / "README.md").read_text("utf-8").replace("**", "")
    for name, case in (("Teacher", "teacher"), ("`finetune`", "finetune"), ("`kd`", "kd")):
        scores = " | ".join(means[TASKS[task], case] for task in ("STS-B", "QQP", "SST-2"))
        assert f"\n| {name} | {scores} |\n" in page


def test_the_t_tests_on_equal_terms_are_the_reports():
    comparison = Comparison.from_runs(narrowed(pooled(None, [FILE]), ["equal", "fsd/grid"]))
    expected = {
        (
            group.result["method"],
            baseline,
            f"{100 * test.difference:+.2f}",
            f"{test.p_value:.3f}",
            f"{test.p_holm:.3f}",
        )
        for baseline in ("finetune", "kd")
        for group, test in contrasts_of(comparison, None if baseline == "kd" else baseline).items()
        if group.result["method"] != "finetune"  # the mirror of kd's row
    }
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert set(CONTRAST.findall(page)) == expected


def test_the_file_is_unedited_and_names_each_runs_commit():
    commits = [row["commit"] for row in file_rows()]
    assert len(pooled(None, [FILE], "utf-8").entries) == len(commits)
    assert all(re.fullmatch("[0-9a-f]{40}", commit) for commit in commits)
