"""A job that copies its runs from the store in REPLAY_FROM. It needs no PyTorch, so a test can have many."""

import json
import os
import shutil
import time
from pathlib import Path


def run_job(config):
    source, start = Path(os.environ["REPLAY_FROM"]), time.time()
    by_seed = {
        json.loads(path.read_text())["seed"]: path.parent for path in source.glob("runs/*/result.json")
    }
    specs = [json.loads(Path(path).read_text()) for path in config.job.specs]
    seeds = [spec["training"]["seed"] for spec in specs]
    time.sleep(1)  # so that jobs which may overlap do
    note = {"seeds": seeds, "start": start, "end": time.time(), "partition": os.getenv("SLURM_JOB_PARTITION")}
    (source / f"job-{os.environ['SLURM_JOB_ID']}.json").write_text(json.dumps(note))
    for spec, seed in zip(specs, seeds, strict=True):
        if str(seed) == os.getenv("REPLAY_DIES_AT"):
            os._exit(1)
        folder = Path(spec["context"]["output_dir"]) / "runs" / by_seed[seed].name
        shutil.copytree(by_seed[seed], folder, ignore=shutil.ignore_patterns("result.json"))
        shutil.copy(by_seed[seed] / "result.json", folder)


def jobs(source):
    """What each job noted."""
    return [json.loads(path.read_text()) for path in source.output_dir.glob("job-*.json")]
