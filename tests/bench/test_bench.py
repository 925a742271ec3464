import json
import os
import subprocess
import sys

import pytest

from kdbench.bench.cases import check_losses
from kdbench.bench.workload import QNLI, SST2, make_workload
from kdbench.errors import UserError
from kdbench.training.settings import Hardware, Speed
from tests.support.launching import ROOT

SIDES = ["textbrewer_128", "textbrewer_longest", "live", "cached", "floor"]
# The sides still get their work pickled, but share one import of the libraries in place of making five.
SITE_CUSTOMIZE = """
import multiprocessing

server = multiprocessing.get_context("forkserver")
server.set_forkserver_preload(["kdbench.bench.cases", "textbrewer", "transformers.models.bert.modeling_bert"])
multiprocessing.get_context = lambda method=None: server
"""


@pytest.mark.slow
def test_every_side_runs_with_the_same_loss_without_the_hub_hydra_datasets_or_wandb(tmp_path):
    for name in ("hydra", "omegaconf", "datasets", "wandb"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on this node')")
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    command = [
        sys.executable,
        "-m",
        "kdbench",
        "bench",
        "--size=tiny",
        "--steps=2",
        "--threads=1",
        "--json=out.json",
    ]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    figures = json.loads((tmp_path / "out.json").read_text())
    assert list(figures["seconds_per_step"]) == SIDES
    assert all(len(figures["seconds"][side]) == 2 for side in SIDES)
    assert list(figures["loss"].values()) == pytest.approx([figures["loss"]["textbrewer_128"]] * 4, rel=1e-5)
    assert not list((tmp_path / "outputs/cache").iterdir())


def test_a_side_with_another_loss_stops_it():
    with pytest.raises(UserError, match="same loss"):
        check_losses({"live": 1.0, "cached": 1.001}, 1e-4)


@pytest.mark.parametrize("corpus", [SST2, QNLI], ids=lambda corpus: corpus.task)
def test_made_up_rows_are_as_long_as_the_real_ones(real_data, tmp_path, corpus):
    def mean_length(data_dir):
        workload = make_workload(
            corpus, "tiny", 3200, data_dir, Hardware(), Speed(), tmp_path / str(bool(data_dir))
        )
        if data_dir and not workload.is_real:
            pytest.skip("BERT's tokenizer cannot be had")
        batch = workload.batches()
        return sum(int(batch(step, None).attention_mask.sum()) for step in range(100)) / 3200

    assert mean_length(None) == pytest.approx(mean_length(real_data), rel=0.05)
