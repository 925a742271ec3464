"""What a paper takes from a report: single tables, display names, knob figures, and honest marks."""

import csv
import io
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure

from kdbench.errors import UserError
from kdbench.report.document import Document, Section
from kdbench.report.formats.latex import as_latex
from kdbench.report.formats.markdown import as_markdown
from kdbench.report.formats.page import as_page
from kdbench.report.formats.spreadsheet import as_csv
from kdbench.report.published import published_scores
from kdbench.report.results.display_names import DisplayNames, read_names
from kdbench.report.results.records import read_store
from kdbench.report.writing import Report, write_document
from kdbench.runs.completeness import marked_score
from kdbench.runs.store import Store
from kdbench.training.execute import _SUMMARY_KEYS, _summary
from tests.support.reporting import report_of, rows_of


def drawn(report, name):
    (figure,) = (figure for figure in report.document.figures if figure.name == name)
    axes = Figure().subplots()
    figure.draw(axes)
    return axes


def points(simulated, runs):
    return [100 * Store(simulated.root).run(run).result()["metrics"]["dev"]["accuracy"] for run in runs]


@pytest.mark.slow
@pytest.mark.usefixtures("hostile")
def test_each_table_has_a_file_that_a_paper_can_input(simulated, tmp_path):
    def write(tables):
        write_document(Document("", "", [Section("All", tables=tables)]), tmp_path, "page.html", "all", {})
        return sorted(path.stem for path in tmp_path.glob("tables/*.tex"))

    tables = list(report_of(simulated.root).document.tables)
    assert write(tables[:1]) == ["scores"]
    assert write(tables[1:]) == ["details", "differences"]
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    floats = "".join(rf"\begin{{table}}\input{{tables/{name}}}\end{{table}}" for name in write(tables))
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern, booktabs}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}\begin{{document}}{floats}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "paper.tex"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=100)
    assert finished.returncode == 0, finished.stdout[-2000:]


def test_a_knob_figure_has_the_spread_over_seeds_and_the_baseline(simulated):
    baseline = points(simulated, simulated.seeds())
    by_value = [points(simulated, simulated.seeds(method="ckd", beta=beta, skill=beta)) for beta in (1, 2)]
    alone = points(simulated, simulated.seeds(method="finetune", skill=0))
    simulated.sweep()
    for wish, expected in ((None, baseline), ("finetune", alone)):
        axes = drawn(report_of(simulated.root, wish), "knob-beta-glue-sst2")
        (dashed,) = (line for line in axes.lines if line.get_linestyle() == "--")
        assert dashed.get_ydata() == pytest.approx([np.mean(expected)] * 2)
        assert axes.patches[0].get_height() == pytest.approx(2 * np.std(expected, ddof=1))
        assert [text.get_text() for text in axes.get_legend().texts] == ["ckd", wish or "kd"]
    ends = [segment[:, 1] for segment in axes.collections[0].get_segments()]
    np.testing.assert_allclose(
        ends, [np.mean(own) + np.array([-1, 1]) * np.std(own, ddof=1) for own in by_value]
    )


def test_display_names_reach_tables_and_figures_and_merge_nothing(simulated, tmp_path):
    for method in ("kd", "mse"):
        simulated.seeds(2, method=method)
    for beta in (1, 2):
        simulated.seeds(2, method="ckd", beta=beta)
    simulated.sweep()
    file = tmp_path / "names.yaml"
    file.write_text("kd: KD\nmse: KD\nckd: x\nbeta: β\nglue/sst2: SST-2\naccuracy: Acc.\ntypo: y\n", "utf-8")
    names = DisplayNames(read_names(file, ["ckd=CKD", "ckd beta=2=Ours"]))
    report = Report.from_runs(read_store(Store(simulated.root)), "kd", names)
    rows = rows_of(report)
    assert [row["method"] for row in rows[1:]] == ["KD (kd)", "KD (mse)", "CKD β=1", "Ours"]
    assert r"CKD $\beta$=1 & " in as_latex(report.document)
    plain = rows_of(report_of(simulated.root))
    assert [row["SST-2 Acc."] for row in rows] == [row["glue/sst2 accuracy"] for row in plain]
    axes = drawn(report, "knob-beta-sst-2")
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("β", "dev Acc. × 100")
    assert [text.get_text() for text in axes.get_legend().texts] == ["CKD", "KD (kd)"]
    assert names.unused == ["typo"]
    file.write_text("- kd")
    for arguments in ((file, []), (None, ["kd"]), (tmp_path / "absent.yaml", [])):
        with pytest.raises(UserError, match="--name"):
            read_names(*arguments)


@pytest.mark.parametrize("official", [{"dev": 872}, {}], ids=["public", "own table"])
def test_an_incomplete_official_split_is_marked_wherever_a_score_is(simulated, official):
    changes = {"complete": {"train": True, "dev": False}, "data": {"task": {"official_rows": official}}}
    run, _ = simulated.seeds(2, changes=changes)
    for beta in (1, 2):
        simulated.seeds(2, method="ckd", beta=beta, changes=changes)
    simulated.sweep()
    report, mark = report_of(simulated.root), "incomplete dev"
    document = report.document
    texts = [
        as_markdown(document),
        as_latex(document),
        as_page(document, {f.name: b"" for f in document.figures}),
    ]
    texts += [repr(rows_of(report, table.name)) for table in document.tables]
    texts += [figure.caption for figure in document.figures]
    texts.append(drawn(report, "scores-glue-sst2").get_title())
    assert {mark in text for text in texts} == {bool(official)}
    lines = csv.DictReader(io.StringIO(as_csv(report.study, report.contrasts)))
    assert {(line["task"], line["incomplete"]) for line in lines} == {
        ("glue/sst2", "dev" if official else "")
    }
    result = dict.fromkeys(_SUMMARY_KEYS) | Store(simulated.root).run(run).result()
    assert _summary(result).get("incomplete_splits") == ("dev" if official else None)
    assert marked_score(result).endswith(f" [{mark}]") == bool(official)


def test_a_remark_stands_beside_only_the_scores_that_it_is_about():
    remarked = {(s.paper, s.method, s.task) for s in published_scores() if "no soft term" in (s.note or "")}
    assert remarked == {("fsd", "kd", "glue/stsb"), ("one_to_one", "kd", "glue/stsb")}
