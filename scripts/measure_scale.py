"""Measures how planning, `status` and a warm worker grow with a sweep's runs.

python scripts/measure_scale.py
"""

import json
import re
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

COMMON = ["-m", "task=demo", "preset=laptop", "method=ckd", "wandb.mode=offline"]
WARM_RUNS = 10


def timed(*words: str) -> tuple[float, str]:
    """Runs a kdbench command, and returns its seconds and its output."""
    started = time.perf_counter()
    out = subprocess.run(
        [sys.executable, "-m", "kdbench", *words], check=True, capture_output=True, text=True
    ).stdout
    return time.perf_counter() - started, out


def main(store: Path) -> None:
    for count in (1, 1000, 10_000):
        grid = (
            ["lambda_wr=range(1,11)", f"lambda_ckd=range(1,{count // 100 + 1})", "seed=range(10)"]
            if count > 1
            else []
        )
        seconds, out = timed("run", *COMMON, f"output_dir={store}", *grid, "dry_run=true")
        print(f"planning {re.findall(r'[0-9]+ student runs', out)[0]}: {seconds:.1f} s", flush=True)

    short = ["max_train=32", "max_eval=32", "epochs=1", "hardware=local", "hardware.slots=1"]
    timed("run", *COMMON, f"output_dir={store}", *short, f"seed=range({WARM_RUNS + 1})")
    results = [json.loads(path.read_bytes()) for path in store.glob("runs/*/result.json")]
    students = sorted(
        (result for result in results if result["role"] == "student"), key=lambda result: result["finished"]
    )
    first, last = (datetime.fromisoformat(result["finished"]) for result in (students[0], students[-1]))
    overhead = (last - first).total_seconds() - sum(result["train_seconds"] for result in students[1:])
    print(f"a warm worker, all but the steps: {overhead / WARM_RUNS:.2f} s a run")

    for number in range(10_000 - len(results)):
        (folder := store / "runs" / f"{number:016x}").mkdir()
        (folder / "result.json").write_text(json.dumps(students[0] | {"id": folder.name}, indent=2))
    seconds, out = timed("status", str(store))
    print(f"status of {out.partition(' in ')[0]}: {seconds:.1f} s")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
