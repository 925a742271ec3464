"""Reads an offline W&B run: a 7-byte header, then protobuf records in LevelDB's log format."""

import json
import struct
from dataclasses import dataclass

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
WHOLE, LAST = 1, 4


@dataclass
class OfflineRun:
    info: object
    config: dict
    history: list
    summary: dict
    exit_code: int


def offline_runs(output_dir):
    runs = []
    for path in output_dir.glob("wandb/offline-run-*/*.wandb"):
        by_kind = {}
        for record in _records(path.read_bytes()):
            kind = record.WhichOneof("record_type")
            by_kind.setdefault(kind, []).append(getattr(record, kind))
        info = by_kind["run"][0]
        history = [_values(row.item) for row in by_kind.get("history", [])]
        summary = _values(item for update in by_kind.get("summary", []) for item in update.update)
        runs.append(
            OfflineRun(info, _values(info.config.update), history, summary, by_kind["exit"][0].exit_code)
        )
    return sorted(runs, key=lambda run: run.info.start_time.ToNanoseconds())


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data):
    position, pending = HEADER, b""
    while position + HEADER <= len(data):
        if (left := -position % BLOCK) and left < HEADER:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""
