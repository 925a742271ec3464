"""Measures how reading and encoding a CSV file grow with its rows.

python scripts/measure_reading.py [ROWS ...]

Each size has a process of its own. Memory is the peak of what is not mapped from files, by Linux's /proc.
"""

import csv
import random
import re
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from kdbench.models.metadata import load_metadata
from kdbench.models.sources import pin
from kdbench.tasks.config import DataSpec
from kdbench.tasks.data import load_task
from kdbench.tasks.table.config import TableTask
from kdbench.tasks.table.task import Remarks, table_task
from kdbench.tasks.tokenization import SplitTokenizer

WORDS_PER_ROW = 20


def private_megabytes() -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure(rows: int) -> str:
    """Returns a line on the time and memory that reading and tokenising `rows` random rows take."""
    tokenizer = load_metadata(pin("google-bert/bert-base-uncased", None, "model"), "model").tokenizer
    words, rng = sorted(filter(str.isalpha, tokenizer.get_vocab())), random.Random(0)
    samples = [private_megabytes()]

    def sample_memory() -> None:
        while True:
            samples.append(private_megabytes())
            time.sleep(0.02)

    with TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(["text", "label"])
            csv.writer(file).writerows(
                [" ".join(rng.choices(words, k=WORDS_PER_ROW)), n % 5] for n in range(rows)
            )
        threading.Thread(target=sample_memory, daemon=True).start()
        started = time.perf_counter()
        task = table_task(TableTask(name="table", train=str(folder / "rows.csv")), folder, Remarks())
        data = load_task(DataSpec(task=task), folder)
        digest, read = data.digest, time.perf_counter()
        for split in data.splits.values():
            SplitTokenizer(tokenizer, 128).stored(split, digest, folder)
        times = f"read in {read - started:.1f} s, encoded in {time.perf_counter() - read:.1f} s"
    return f"{rows:,} rows: {times}, {max(samples) - samples[0]:.0f} MB above the start"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["10000", "100000", "1000000"]):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(measure, count).result(), flush=True)
