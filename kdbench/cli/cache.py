"""`kdbench cache`: lists and clears the teacher cache."""

import argparse
from collections.abc import Sequence
from datetime import datetime

from kdbench.cli.flags import add_output_dir
from kdbench.cli.tables import plain_table, show
from kdbench.console import log, size_in_words
from kdbench.runs.cache_dir import CacheDir, CacheFile
from kdbench.runs.store import Store


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("kdbench cache", description="Lists the teachers' cached summaries.")
    parser.add_argument("--clear", action="store_true", help="remove all that no running job uses")
    add_output_dir(parser)
    flags = parser.parse_args(arguments)
    cache_dir = CacheDir(Store(flags.output_dir).cache)
    files = cache_dir.entries()
    if not files:
        log.info(f"The teacher cache in {flags.output_dir} is empty.")
    elif flags.clear:
        removed = [file for file in files if file.remove()]
        log.info(f"Removed {_total(removed)} from {cache_dir.folder}")
        if len(removed) < len(files):
            log.info(f"Kept {_total(cache_dir.entries())}, which running jobs use.")
    else:
        header = ["teacher", "task", "term", "layers", "last used", "rows", "size"]
        show(plain_table(header, [_row(file) for file in reversed(files)], text_columns=5))
        log.info(f"{_total(files)} in {cache_dir.folder}")
    return 0


def _row(file: CacheFile) -> list[str]:
    about = file.about
    return [
        *(str(about.get(key, "?")) for key in ("teacher", "task", "term")),
        ",".join(map(str, about.get("layers", ()))),
        "unfinished"
        if file.path.suffix == ".part"
        else f"{datetime.fromtimestamp(file.last_used):%Y-%m-%d %H:%M}",
        f"{about.get('rows', 0):,}",
        size_in_words(file.size),
    ]


def _total(files: list[CacheFile]) -> str:
    count = f"{len(files)} {'entry' if len(files) == 1 else 'entries'}"
    return f"{count} ({size_in_words(sum(file.size for file in files))})"
