"""What the first release stored and planned, against today's code. make_store.py wrote the records."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from torch.testing import assert_close

from kdbench.launchers.jobs import Job
from kdbench.runs.identity import sweep_id
from tests.released import pins
from tests.released.commands import COMMANDS, FAILING, INTERRUPTED, SHARED
from tests.support.launching import Bench, Run, shipped_library
from tests.support.reporting import report_of, rows_of

HERE = Path(__file__).parent
PINNED = json.loads((HERE / "format1.json").read_text())

# The sweep files whose runs have changed on purpose: why, and the launches that together give the released
# runs. Each launch is a sweep file, with {} for this one, and overrides. docs/reproducing.md lists them too.
CORRECTED = {
    **dict.fromkeys(
        (f"one_to_one/{name}" for name in ("main", "grid", "mask_p", "terms", "srrl", "batch_sizes")),
        ("The authors' student on GLUE is cased.", ["{} teacher=bert_base student=distilbert"]),
    ),
    **dict.fromkeys(
        (f"one_to_one/standalone{end}" for end in ("", "_long", "_weights")),
        ("The authors' scripts read 384 tokens of SQuAD and 512 of IMDB.", ["{} max_length=128"]),
    ),
    "ckd/sizes": (
        "The paper's own KD has no T².",
        ["{} method=kd terms.soft.t_squared=true", "{} method=finetune,ckd"],
    ),
    "fsd/main": ("Logging the relation differences padded KD's final runs.", ["fsd/relations"]),
}


@pytest.fixture
def released(tmp_path, monkeypatch, capsys):
    """The archive's files as the working folder, with a bench on its store."""
    shutil.unpack_archive(HERE / "format1.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Bench(tmp_path / "store", SHARED, capsys)
    for module in ("own_terms", "constants"):
        sys.modules.pop(module, None)


def stored_files(bench):
    return {path: path.read_bytes() for path in bench.output_dir.glob("runs/**/*") if path.is_file()}


def test_a_relaunch_trains_nothing_and_calls_nothing_stale(released):
    before, sweeps = stored_files(released), set(released.output_dir.glob("sweeps/*"))
    for command in COMMANDS:
        finished = released.launch(*command.split())
        warnings = [line for line in finished.err.splitlines() if "no teacher is fine-tuned" not in line]
        assert (warnings, "Student run" in finished.out) == ([], False), command
    assert stored_files(released) == before
    assert set(released.output_dir.glob("sweeps/*")) == sweeps
    assert "1 teacher run: 1 to retry" in released.launch(*FAILING.split(), "dry_run=true").out


def test_the_interrupted_run_resumes_and_ends_as_it_would_have(released):
    unbroken = Run(Path("unbroken-run"))
    finished = released.launch(*INTERRUPTED.split())
    resumed = Run(released.output_dir / "runs" / unbroken.result["id"])
    assert (finished.err, "resuming after step 4 of 9" in finished.out) == ("", True)
    # Another CPU rounds otherwise, and Adam enlarges that where a gradient is nothing but rounding.
    assert resumed.values("train/loss") == pytest.approx(unbroken.values("train/loss"), rel=1e-4)
    assert_close(resumed.predictions()["logits"], unbroken.predictions()["logits"], atol=1e-4, rtol=1e-3)


def test_new_seeds_are_averaged_with_the_stored_ones(released):
    for command in ("method=kd seed=3", f"{COMMANDS[5]} seed=3"):
        released.launch(*command.split())
    cells = [cell for cell in report_of(released.output_dir).study.cells if cell.role == "student"]
    with_new_seed = [[entry.seed for entry in cell.entries] for cell in cells]
    assert sorted(seeds for seeds in with_new_seed if 3 in seeds) == [[0, 3], [1, 2, 3]]


@pytest.mark.slow
def test_every_command_opens_the_store(released):
    (table,) = (run for run in released.students() if run.result["task"].startswith(("table", "reviews")))
    moved = ("--data-dir", "data")
    glue = next(run for run in released.students() if run.result["method"] == "ckd")
    for words in (
        ("status", released.output_dir),
        ("predict", table.folder, "texts.csv"),
        ("export", table.folder),
        ("analyze", glue.folder, *moved),
    ):
        finished = released.call(*words)
        assert finished.status == 0, finished.err
    report = report_of(released.output_dir)
    assert len(report.study.reading.entries) == len(list(released.output_dir.glob("runs/*/result.json")))
    assert "damaged" not in {row["state"] for row in rows_of(report, "flaws")}


def test_a_queued_jobs_file_names_the_same_run(released):
    sys.path.append("mine")
    (job,) = released.output_dir.glob("cache/jobs/*/*.json")
    assert Job(job).spec.id == Run(Path("unbroken-run")).result["id"]


def test_every_built_in_term_and_step_has_its_released_digest():
    assert len(PINNED["digests"]) == 32
    assert pins.of_components().items() >= PINNED["digests"].items()


@pytest.mark.usefixtures("released")
def test_every_method_keeps_its_id():
    assert pins.of_methods(shipped_library()).items() >= PINNED["methods"].items()


@pytest.mark.usefixtures("released")
def test_every_kind_of_setting_keeps_its_ids():
    assert {own: pins.of_settings(shipped_library(), own) for own in pins.SETTINGS} == PINNED["settings"]


@pytest.mark.slow
@pytest.mark.xdist_group("sweep files")
@pytest.mark.usefixtures("released")
def test_every_sweep_file_keeps_its_ids_unless_it_was_corrected():
    ids = {name: pins.of_sweep(shipped_library(), name) for name in PINNED["sweeps"]}
    assert {name for name in ids if ids[name] != PINNED["sweeps"][name]} == set(CORRECTED)


@pytest.mark.slow
@pytest.mark.xdist_group("sweep files")
@pytest.mark.usefixtures("released")
def test_overrides_give_a_corrected_sweep_files_released_runs():
    for name, (_reason, launches) in CORRECTED.items():
        plans = [pins.planned_sweep(shipped_library(), *own.format(name).split()) for own in launches]
        runs = {run.spec.id for plan in plans for run in plan.runs}
        assert [sweep_id(runs), PINNED["sweeps"][name][1] in runs] == [PINNED["sweeps"][name][0], True], name
