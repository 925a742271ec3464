"""Writes the demo's data set from demo_phrasings.yaml. The same phrasings always give the same files.

Half of the dev messages make a request in words that training never uses, so that a model must do
more than remember.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import yaml

PHRASINGS = Path(__file__).with_name("demo_phrasings.yaml")
TRAIN_PER_CLASS, DEV_PER_CLASS = 200, 60


def messages(
    requests: list[str], count: int, phrasings: dict[str, Any], used: set[str], rng: random.Random
) -> list[str]:
    """Returns `count` messages that are not in `used`, taking the requests in turn."""
    made: list[str] = []
    while len(made) < count:
        request = requests[len(made) % len(requests)]
        template = " ".join([rng.choice(phrasings["openings"]), request, rng.choice(phrasings["closings"])])
        text = template.format(
            **{slot: rng.choice(words) for slot, words in phrasings["slots"].items()}
        ).strip()
        text = text[0].upper() + text[1:]
        if text not in used:
            used.add(text)
            made.append(text)
    return made


def write_splits(folder: Path) -> None:
    phrasings = yaml.safe_load(PHRASINGS.read_text(encoding="utf-8"))
    rng = random.Random(0)
    used: set[str] = set()
    splits: dict[str, list[str]] = {"train": [], "dev": []}
    for label, requests in phrasings["requests"].items():
        unseen = requests[3::4]
        seen = [request for request in requests if request not in unseen]
        for split, chosen, count in (
            ("train", seen, TRAIN_PER_CLASS),
            ("dev", seen, DEV_PER_CLASS // 2),
            ("dev", unseen, DEV_PER_CLASS // 2),
        ):
            splits[split] += [f"{text}\t{label}\n" for text in messages(chosen, count, phrasings, used, rng)]
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        rng.shuffle(rows)
        (folder / f"{split}.tsv").write_text("".join(["message\tlabel\n", *rows]), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as kdbench/tasks/bundled/support")
    write_splits(parser.parse_args().folder)
