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
    entries = cache_dir.entries()
    if not entries:
        log.info(f"The teacher cache in {flags.output_dir} is empty.")
    elif flags.clear:
        removed = [entry for entry in entries if entry.remove()]
        log.info(f"Removed {_total(removed)} from {cache_dir.folder}")
        if len(removed) < len(entries):
            log.info(f"Kept {_total(cache_dir.entries())}, which running jobs use.")
    else:
        header = ["teacher", "task", "term", "layers", "last used", "rows", "size"]
        show(plain_table(header, [_row(entry) for entry in reversed(entries)], text_columns=5))
        log.info(f"{_total(entries)} in {cache_dir.folder}")
    return 0


def _row(entry: CacheFile) -> list[str]:
    about = entry.about
    return [
        *(str(about.get(key, "?")) for key in ("teacher", "task", "term")),
        ",".join(map(str, about.get("layers", ()))),
        "unfinished"
        if entry.path.suffix == ".part"
        else f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}",
        f"{about.get('rows', 0):,}",
        size_in_words(entry.size),
    ]


def _total(entries: list[CacheFile]) -> str:
    count = f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}"
    return f"{count} ({size_in_words(sum(entry.size for entry in entries))})"
