"""The `kdbench` command."""

import argparse
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import distributions

from kdbench.console import log, show_messages
from kdbench.errors import Interrupted, UserError, raise_on_sigterm, storage_problem
from kdbench.launchers.ranks.torchrun import refuse_torchrun

# Each is a module here with a `main(arguments)`, imported only when it is called.
_COMMANDS = {
    "run": "train one student or, with -m or sweep=NAME, a sweep",
    "compress": "make a small, fast student from a fine-tuned model and texts without labels",
    "status": "show the runs by state, and why any failed",
    "report": "write tables, tests and figures from the stored runs",
    "collect": "append the stored runs to a CSV file, to pool and report them elsewhere",
    "analyze": "compare students with their teacher by the papers' diagnostics",
    "dashboard": "save a W&B workspace for a sweep",
    "doctor": "check a machine or a cluster before a sweep",
    "prefetch": "download and tokenise what a sweep needs",
    "predict": "write a student's predictions for a table",
    "evaluate": "score a model on a table, alone or against a teacher, and gate a release",
    "export": "write a student out with a model card, also as ONNX",
    "submit": "write GLUE's submission zip",
    "cache": "list or clear the teacher cache",
    "bench": "time a step against TextBrewer and the machine's limit",
}
_TRAINING_ALONE = ("compress", "doctor", "bench")  # they train, and do much besides

REFUSED = 2  # the exit status after a user's mistake


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = _parser().parse_args(words[:1]).command
    show_messages()
    try:
        if command in _TRAINING_ALONE:
            refuse_torchrun(command)
        with raise_on_sigterm():
            status: int = pkgutil.resolve_name(f"kdbench.cli.{command}:main")(words[1:])
    except UserError as error:
        log.error(str(error))
        return REFUSED
    except Exception as error:
        if (problem := storage_problem(error)) is None:
            raise
        log.error(problem)
        return REFUSED
    except KeyboardInterrupt as stop:
        forced = " ".join(word for word in words if word.endswith("force=true"))
        caveat = (
            f", without {forced}; forced runs that had not begun then keep their results" if forced else ""
        )
        log.warning(
            f"stopped. The same command goes on from here{caveat}."
            if command in ("run", "compress")
            else "stopped."
        )
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "kdbench",
        description="Task-specific knowledge distillation of Transformers.",
        epilog="`kdbench COMMAND --help` describes a command.",
    )
    installed = next(iter(distributions(name="kdbench")), None)
    parser.add_argument(
        "--version",
        action="version",
        version=f"kdbench {installed.version if installed else '(not installed)'}",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return parser
