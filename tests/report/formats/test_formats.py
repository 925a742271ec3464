"""The files themselves: in a real browser, through pdflatex, and read back."""

import csv
import json
import os
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.reporting import report_of

pytestmark = pytest.mark.slow


@pytest.fixture
def written(simulated, hostile, tmp_path):
    return report_of(simulated.root).write(tmp_path / "report").parent


@pytest.fixture
def browser():
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs Chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    flags += ["disable-sync", "no-first-run", "host-resolver-rules=MAP * ~NOTFOUND"]
    for flag in [*flags, *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


def test_the_page_works_offline_and_keeps_text_as_text(browser, simulated, hostile, tmp_path):
    simulated.seeds(45, method="many", task=hostile[1])
    page = report_of(simulated.root).write(tmp_path / "report")
    alone = shutil.copy(page, tmp_path / "alone.html")
    browser.get(alone.as_uri())

    def column(table, index):
        script = "return [...arguments[0].rows].map(r => r.cells[arguments[1]].innerText)"
        return browser.execute_script(script, find(f"#table-{table} tbody"), index)

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def click(selector):
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", find(selector))
        find(selector).click()

    original = column("scores", 0)
    assert all(any(name in label for label in original) for name in hostile)
    assert hostile[0] in browser.title
    assert browser.execute_script("return document.scripts.length") == 1
    assert browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)").count(
        True
    ) == len(list(page.parent.glob("figures/*.pdf")))

    for is_descending in (True, False):
        click("#table-scores th:nth-child(2) button")
        means = [float(text.split()[0]) for text in column("scores", 1)]
        assert means == sorted(means, reverse=is_descending)
        assert len(set(means)) > 5
    click("#table-scores th:nth-child(2) button")
    assert column("scores", 0) == original

    assert len(column("runs", 0)) == 40
    click("#table-runs .more button")
    assert len(column("runs", 0)) == 62
    find("#table-runs input").send_keys("a|b")
    assert len(column("runs", 0)) == 2
    click("#table-runs summary")
    assert find("#table-runs code").text.startswith("kdbench run 'method=a|b'")

    phone = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375

    assert browser.get_log("browser") == []
    events = (json.loads(entry["message"])["message"] for entry in browser.get_log("performance"))
    asked = {
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in asked if not url.startswith("data:")} == {alone.as_uri()}


def test_the_latex_compiles_and_keeps_text_as_text(written, hostile):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex, with booktabs and lmodern, and pdftotext")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=batchmode", "results.tex"]
    status = subprocess.run(command, cwd=written, capture_output=True, timeout=100).returncode
    assert status == 0, (written / "results.log").read_text(errors="replace")[-2000:]
    text = subprocess.check_output(["pdftotext", "-raw", "results.pdf", "-"], cwd=written, text=True)
    for name in (*hostile[:4], r"\input{x}$y$", "[U+4E2D]"):
        assert name in text


def test_markdown_and_csv_keep_text_as_text(written, hostile):
    tokens = MarkdownIt().enable("table").parse((written / "results.md").read_text())
    parts = [part for token in tokens for part in (token, *(token.children or ()))]
    assert not [part for part in parts if part.type.startswith(("html", "link"))]
    assert set(hostile[1:]) <= {part.content for part in parts if part.type == "text"}
    assert all((written / part.attrs["src"]).exists() for part in parts if part.type == "image")

    with (written / "results.csv").open(newline="", encoding="utf-8") as file:
        methods = {row["method"] for row in csv.DictReader(file)}
    assert methods == {"", "kd", "'=1+1", *hostile} - {"=1+1"}


def test_a_new_report_removes_its_old_figures_and_no_other_file(simulated, tmp_path):
    simulated.run(task="old")
    figures = report_of(simulated.root).write(tmp_path / "out").parent / "figures"
    assert (figures / "scores-old.pdf").read_bytes().startswith(b"%PDF")
    (figures / "mine.pdf").touch()
    simulated.run(task="new")
    report_of(simulated.root, task="new").write(tmp_path / "out")
    names = {path.name for path in figures.glob("*.pdf")}
    assert {"mine.pdf", "scores-new.pdf"} <= names
    assert not [name for name in names if "old" in name]
