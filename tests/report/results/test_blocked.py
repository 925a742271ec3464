"""Students of a failed teacher, in `status` and in reports."""

import json

from kdbench.report.results.status import manifests, run_states
from kdbench.runs.store import Store
from tests.support.reporting import report_of, rows_of


def test_students_of_a_failed_teacher_are_blocked_by_it(bench):
    assert bench.attempt("-m", "teacher.lr=1e-3,1e30", "method=finetune,kd").status == 1
    store = Store(bench.output_dir)
    (teacher,) = (path.parent.name for path in store.root.glob("runs/*/failure.json"))
    cause = f"its teacher, run {teacher}, failed."
    out = bench.call("status", store.root).out
    assert "3 done, 1 failed, 1 blocked\n" in out
    assert cause in out
    flaws = rows_of(report_of(store.root), "flaws")
    assert [row["cause"] for row in flaws if row["state"] == "blocked"] == [cause]

    # A manifest that names no teachers, of a sweep that stopped before its students.
    (path,) = store.root.glob("sweeps/*/manifest.json")
    path.write_text(
        json.dumps({key: own for key, own in json.loads(path.read_text()).items() if key != "teachers"})
    )
    for run in bench.students():
        run.folder.rename(store.root / run.folder.name)
    states = run_states(store, manifests(store)[0]).values()
    assert sorted(own.state for own in states) == ["blocked", "done", "failed", "waiting", "waiting"]
    assert cause in [own.detail for own in states]
