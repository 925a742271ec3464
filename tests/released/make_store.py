"""Writes format1.tar.xz and format1.json with the code of the commit that released store format 1.

python -m tests.released.make_store

The archive holds tiny inputs and the store that they gave. The JSON file holds the ids and digests.
Both are records of that release, so they are made again only to add to them.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

RELEASE = "a5661db"
HERE = Path(__file__).parent
WORK = Path("/tmp/kdbench-release")  # stored files name it, so it says nothing of the machine

OWN_TERMS = '''import os
import signal

from constants import POWER
from kdbench import Needs, Term
from kdbench.losses import hidden_cosine
from kdbench.terms.matching import HiddenMse


class Angle(Term):
    """Stops its run in the step that STOP_AT counts to."""

    needs = Needs(layers="last", shared_tokenizer=True)
    calls = 0

    def forward(self, student, summary, batch):
        self.calls += 1
        if str(self.calls) == os.getenv("STOP_AT"):
            signal.raise_signal(signal.SIGTERM)
        return hidden_cosine(student.hidden, summary, student.mask) ** POWER


class Doubled(HiddenMse):
    def forward(self, student, summary, batch):
        return 2 * super().forward(student, summary, batch)
'''
STAGED = """# @package _global_
keep: best
sweep:
  stages:
    search:
      axes:
        lr: [1e-3, 1e-2]
    final:
      axes:
        seed: [1, 2]
"""


def write_inputs():
    from tests.support import tiny

    tiny.write_squad(tiny.write_glue(Path("data")), paragraphs=6)
    rows = [(text, int(label == "praise")) for text, label in tiny.reviews(20)]
    for folder in ("imdb", "glue/CoLA", "glue/RTE"):
        Path("data", folder).mkdir()
    for split in ("train", "test"):
        tiny.write_csv(Path(f"data/imdb/{split}.csv"), rows)
    for split in ("train", "dev"):
        cola = "".join(f"x\t{label}\t\t{text}\n" for text, label in rows)
        Path(f"data/glue/CoLA/{split}.tsv").write_text(cola)
        rte = "".join(f"{text}\tso\t{'not_' * label}entailment\n" for text, label in rows)
        Path(f"data/glue/RTE/{split}.tsv").write_text(f"sentence1\tsentence2\tlabel\n{rte}")
    tiny.write_csv(Path("reviews.csv"), tiny.reviews(40))
    tiny.write_csv(Path("texts.csv"), [(text,) for text, _ in tiny.reviews(8, seed=1)], ("text",))
    sizes = {"width": 8, "heads": 2}
    tiny.save_encoder(Path("teacher"), layers=4, **sizes)
    tiny.save_encoder(Path("student"), layers=2, seed=1, **sizes)
    tiny.save_fine_tuned(Path("ready"), ["positive", "negative"], **sizes)
    # Planning reads no weights, so this stands for every model of the hub.
    tiny.save_encoder(Path("hub"), layers=1, **sizes)
    Path("hub/model.safetensors").unlink()
    large = tiny.config(layers=24, width=48, heads=12, max_position_embeddings=512)
    large.architectures = ["BertForMaskedLM"]
    large.save_pretrained("hub")
    Path("mine/sweep").mkdir(parents=True)
    Path("mine/own_terms.py").write_text(OWN_TERMS)
    Path("mine/constants.py").write_text("POWER = 2\n")
    Path("mine/sweep/staged.yaml").write_text(STAGED)


def write_store():
    """Keeps beside it what the interrupted run becomes when nothing stops it."""
    from commands import COMMANDS, FAILING, INTERRUPTED, SHARED

    from kdbench.cli import main

    for command in COMMANDS:
        assert main(["run", *SHARED, *command.split()]) == 0
    assert main(["run", *SHARED, *FAILING.split()]) == 1
    assert main(["run", *SHARED, *INTERRUPTED.split(), "output_dir=unbroken"]) == 0
    os.environ["STOP_AT"] = "4"
    assert main(["run", *SHARED, *INTERRUPTED.split()]) == 143
    (checkpoint,) = Path("store").glob("runs/*/checkpoints/*.pt")
    unbroken = Path("unbroken/runs", checkpoint.parents[1].name)
    shutil.copytree(unbroken, "unbroken-run")
    shutil.rmtree("unbroken")
    for folder in Path("store/cache").iterdir():
        if folder.name != "jobs":  # a cluster's queue would hold these
            shutil.rmtree(folder)


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def in_the_release():
    import platform
    from unittest.mock import patch

    from pins import every_pin

    import kdbench

    assert Path(kdbench.__file__).is_relative_to(WORK)
    write_inputs()
    with patch.multiple(platform, node=lambda: "laptop", platform=lambda: "Linux"):
        write_store()
    (HERE / "format1.json").write_text(json.dumps(every_pin(), indent=1) + "\n")
    shutil.rmtree("plans")
    with tarfile.open(HERE / "format1.tar.xz", "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=without_owner)


if __name__ == "__main__":
    if Path.cwd() == (WORK / "files").resolve():
        in_the_release()
    else:
        (WORK / "files").mkdir(parents=True)
        try:
            subprocess.run(["git", "archive", f"--output={WORK}/code.tar", RELEASE], check=True)
            shutil.unpack_archive(WORK / "code.tar", WORK / "code")
            environment = os.environ | {"PYTHONPATH": str(WORK / "code"), "PYTHONDONTWRITEBYTECODE": "1"}
            subprocess.run([sys.executable, __file__], cwd=WORK / "files", env=environment, check=True)
        finally:
            shutil.rmtree(WORK)
