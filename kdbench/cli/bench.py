"""`kdbench bench`: a step's time against TextBrewer's and the machine's limit."""

import argparse
import os
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

from kdbench.cli.flags import absolute, add_device, add_output_dir
from kdbench.cli.tables import plain_table, show
from kdbench.console import log, size_in_words
from kdbench.errors import UserError
from kdbench.files import write_json


def main(arguments: Sequence[str]) -> int:
    flags = _parser().parse_args(arguments)
    if flags.steps < 2 or (flags.threads is not None and flags.threads < 1):
        raise UserError("--steps should be at least 2, and --threads at least 1.")
    if flags.json and (flags.json.is_dir() or not flags.json.parent.is_dir()):
        raise UserError(f"--json: cannot write {flags.json}. Name a file in a folder that exists.")

    from kdbench.bench.cases import Benchmark
    from kdbench.bench.workload import QNLI, SST2, width_of
    from kdbench.training.backend.devices import describe_hardware, library_versions, use_hardware
    from kdbench.training.backend.matmul import use_onednn_if_faster
    from kdbench.training.settings import Hardware, Speed

    hardware = Hardware(device=flags.device, precision=flags.precision, threads=flags.threads)
    speed = Speed(attention=flags.attention, compile=flags.compile, onednn=flags.onednn)
    device = use_hardware(hardware)
    # As kdbench's sides and the floor will, so that the machine's description fits them.
    use_onednn_if_faster(device, hardware, speed, width_of(flags.size))
    machine = describe_hardware(device, hardware)
    figures = {
        "size": flags.size,
        "steps": flags.steps,
        "speed": speed.model_dump(),
        "hardware": machine,
        "versions": library_versions(),
    }
    where = f"{machine['name']} with {machine['threads']} threads"
    log.info(f"Size {flags.size}, {flags.steps} steps, {flags.precision} on {where}")
    if machine["onednn"]:
        log.info("kdbench and the floor multiply through oneDNN, and TextBrewer through PyTorch's default.")
    (flags.output_dir / "cache").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=flags.output_dir / "cache", prefix="bench-") as folder:
        benchmark = Benchmark(absolute(folder), flags.size, flags.steps, flags.data_dir, hardware, speed)
        cases = {
            "": (
                lambda: benchmark.against_textbrewer(SST2),
                lambda result: _show_sides("SST-2", result, flags.memory),
            ),
            "long_pairs": (
                lambda: benchmark.against_textbrewer(QNLI),
                lambda result: _show_sides("QNLI", result, flags.memory),
            ),
            "methods": (benchmark.methods, _show_methods),
            "more_rows": (benchmark.more_rows, _show_more_rows),
            "sweep": (benchmark.sweep, _show_sweep),
        }
        for name, (measure, present) in cases.items():
            if not name or getattr(flags, name):
                present(result := measure())  # type: ignore[no-untyped-call]
                figures |= {name: result} if name else result
                if flags.json:  # after each case, so that an interruption loses only one
                    write_json(flags.json, figures)
    return 0


def _show_sides(task: str, figures: dict[str, Any], with_memory: bool) -> None:
    seconds = figures["seconds_per_step"]
    header = [
        f"{task}, {figures['rows']} rows",
        "s a step",
        "quartiles",
        "times cached",
        "loss",
        "peak memory",
    ]
    rows = [
        [
            name,
            f"{step_seconds:.3f}",
            "{:.3f} to {:.3f}".format(*figures["quartiles"][name]),
            f"{step_seconds / seconds['cached']:.2f}",
            f"{figures['loss'][name]:.5f}" if name in figures["loss"] else "",
            size_in_words(figures["peak_bytes"][name]) if name in figures["peak_bytes"] else "",
        ]
        for name, step_seconds in seconds.items()
    ]
    kept = slice(None if with_memory else -1)
    show(plain_table(header[kept], [row[kept] for row in rows]))
    log.info(
        f"Live is {seconds['textbrewer_longest'] / seconds['live']:.2f} times as fast as textbrewer_longest. "
        f"Cached takes {seconds['cached'] / seconds['floor']:.2f} times the floor."
    )


def _show_methods(figures: dict[str, Any]) -> None:
    rows = []
    for method, result in figures.items():
        live, cached = result["seconds_per_step"]["live"], result["seconds_per_step"]["cached"]
        rows.append(
            [
                method,
                f"{live:.3f}",
                f"{cached:.3f}",
                f"{live / cached:.2f}",
                f"{result['cache_bytes_per_row']:,}",
            ]
        )
    show(plain_table(["method", "live", "cached", "ratio", "cached bytes a row"], rows))


def _show_more_rows(figures: dict[str, Any]) -> None:
    rows = [
        [f"{count:,}", f"{figures['seconds_per_step'][name]:.3f}", size_in_words(figures["peak_bytes"][name])]
        for name, count in figures["rows"].items()
    ]
    show(plain_table(["rows", "cached step", "peak memory"], rows))


def _show_sweep(figures: dict[str, Any]) -> None:
    live, cached = figures["seconds"]["live"], figures["seconds"]["cached"]
    log.info(
        f"\n{' '.join(figures['overrides'])} on {figures['rows']} rows, from a cold start: "
        f"{live:.0f} s live, {cached:.0f} s cached ({live / cached:.2f} times as fast)"
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench bench",
        description="Times hidden-state MSE plus soft targets, BERT-base into 6 layers, on SST-2.",
    )
    parser.add_argument("--json", type=absolute, metavar="FILE", help="write all the figures there")
    cases = parser.add_argument_group("further cases")
    cases.add_argument("--long-pairs", action="store_true", help="the same on QNLI")
    cases.add_argument("--methods", action="store_true", help="each paper's method, live and cached")
    cases.add_argument("--memory", action="store_true", help="show each side's peak memory")
    cases.add_argument("--more-rows", action="store_true", help="the cached step with ten times the rows")
    cases.add_argument(
        "--sweep", action="store_true", help="a 12-point sweep from a cold start, live and cached"
    )
    parser.add_argument("--steps", type=int, default=12, help="timed, after three to warm up (default: 12)")
    parser.add_argument("--size", choices=["base", "small", "tiny"], default="base", help="of the models")
    parser.add_argument(
        "--data-dir",
        type=absolute,
        default=os.getenv("KDBENCH_DATA") or None,
        metavar="DIR",
        help="default: $KDBENCH_DATA. Without it, rows are made up with the task's lengths",
    )
    add_device(parser)
    parser.add_argument("--precision", choices=["fp32", "tf32", "bf16"], default="fp32")
    parser.add_argument("--threads", type=int)
    parser.add_argument(
        "--attention", choices=["masked", "varlen"], default="masked", help="as speed.attention"
    )
    parser.add_argument("--compile", action="store_true", help="as speed.compile")
    parser.add_argument("--no-onednn", dest="onednn", action="store_false", help="as speed.onednn=false")
    add_output_dir(parser)
    return parser
