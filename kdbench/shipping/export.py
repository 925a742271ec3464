"""Writes a student out as a folder that needs no kdbench."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from kdbench.console import log
from kdbench.errors import UserError, first_line, storage_problem
from kdbench.files import write_json, write_text
from kdbench.models.saving import save_standalone_tokenizer
from kdbench.shipping.card import model_card
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.flaws import find_flaws
from kdbench.shipping.measure import Form, measure_forms
from kdbench.shipping.onnx_models import require_onnx, write_int8, write_onnx

_RECORD = "kdbench.json"
_GRAPHS = {"ONNX": "onnx/model.onnx", "ONNX int8": "onnx/model_int8.onnx"}


def export(run: FinishedRun, folder: Path, onnx: bool, int8: bool) -> tuple[list[Form], list[str]]:
    """Writes the student into `folder`, and returns what was measured and its flaws.

    Nothing appears in `folder` until all is ready.
    """
    _check_free(folder, run)
    run.require_weights()
    if onnx or int8:
        require_onnx()
        run.require_predictions()
    dev = run.dev() if onnx or int8 else None
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as temporary:
            draft = shutil.copytree(run.folder.model, Path(temporary) / "draft")
            save_standalone_tokenizer(run.metadata, draft, run.result["max_length"], run.kind.uses_windows)
            graphs = _write_graphs(run, draft, int8) if dev else {}
            forms = measure_forms(run, dev, graphs) if dev else []
            flaws = find_flaws(run, [form for form in forms if form.name.removeprefix("student, ") in graphs])
            write_text(draft / "README.md", model_card(run, forms, [_GRAPHS[name] for name in graphs], flaws))
            record = {"result": run.result, "forms": list(map(asdict, forms)), "warnings": flaws}
            write_json(draft / _RECORD, record)
            # The record first, so that a folder which was left half filled is known as this run's.
            for file in sorted(filter(Path.is_file, draft.rglob("*")), key=lambda file: file.name != _RECORD):
                target = folder / file.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
            # The graphs of an earlier export go, since the card no longer covers them.
            for name in _GRAPHS.keys() - graphs.keys():
                (folder / _GRAPHS[name]).unlink(missing_ok=True)
    except OSError as error:
        other = f"cannot write to {folder} ({error.strerror or first_line(error)}). Name another folder."
        raise UserError(f"--out: {storage_problem(error, folder) or other}") from error
    return forms, flaws


def _write_graphs(run: FinishedRun, folder: Path, int8: bool) -> dict[str, Path]:
    plain, small = (folder / file for file in _GRAPHS.values())
    plain.parent.mkdir()
    log.info("Exporting to ONNX")
    has_types = "token_type_ids" in run.metadata.for_saving.tokenizer("a")
    write_onnx(run.feature_model.model, has_types, run.kind.head, plain)
    if int8:
        write_int8(plain, small)
    return {name: folder / file for name, file in _GRAPHS.items() if (folder / file).exists()}


def _check_free(folder: Path, run: FinishedRun) -> None:
    """Raises UserError if `folder` holds anything but an earlier export of the same run."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / _RECORD).read_bytes())["result"]["id"] == run.result["id"]:
            return
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(f"--out: {folder} already holds something else. Name a new or an empty folder.")
