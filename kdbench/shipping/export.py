"""Writes a student out as a folder that needs no kdbench."""

import os
import random
import shutil
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from kdbench.console import log
from kdbench.digests import digest_file
from kdbench.errors import UserError, first_line, storage_problem
from kdbench.features import Tokens
from kdbench.files import write_json, write_text
from kdbench.models.saving import save_standalone_tokenizer
from kdbench.shipping.card import model_card
from kdbench.shipping.export_folder import GRAPHS, RECORD, check_free
from kdbench.shipping.finished import FinishedRun
from kdbench.shipping.flaws import find_flaws
from kdbench.shipping.measure import Form, measure_forms
from kdbench.shipping.onnx_models import require_onnx, write_onnx

_PROBE_WORDS = (3, 8, 18, 38) * 8  # in each probe


def export(run: FinishedRun, folder: Path, onnx: bool, int8: bool) -> tuple[list[Form], list[str]]:
    """Writes the student into `folder`, and returns what was measured and its flaws.

    Nothing appears in `folder` until all is ready.
    """
    check_free(folder, run.result["id"])
    run.require_weights()
    if onnx or int8:
        require_onnx()
        run.require_predictions()
    dev = run.dev() if onnx or int8 else None
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        beside = folder.parent if os.access(folder.parent, os.W_OK) else None  # not so for a mounted volume
        with TemporaryDirectory(dir=beside, prefix=f".{folder.name}-") as temporary:
            draft = shutil.copytree(run.folder.model, Path(temporary) / "draft")
            save_standalone_tokenizer(run.metadata, draft, run.result["max_length"], run.kind.uses_windows)
            graphs = _write_graphs(run, draft, int8) if dev else {}
            forms = measure_forms(run, dev, graphs) if dev else []
            flaws = find_flaws(run, [form for form in forms if form.name.removeprefix("student, ") in graphs])
            write_text(draft / "README.md", model_card(run, forms, [GRAPHS[name] for name in graphs], flaws))
            record = {"result": run.result, "forms": list(map(asdict, forms)), "warnings": flaws}
            record["graph_digests"] = {GRAPHS[name]: digest_file(path) for name, path in graphs.items()}
            write_json(draft / RECORD, record)
            # The record first, so that a folder which was left half filled is known as this run's.
            for file in sorted(filter(Path.is_file, draft.rglob("*")), key=lambda file: file.name != RECORD):
                target = folder / file.relative_to(draft)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, target)
            # The graphs of an earlier export go, since the card no longer covers them.
            for name in GRAPHS.keys() - graphs.keys():
                (folder / GRAPHS[name]).unlink(missing_ok=True)
    except OSError as error:
        other = f"cannot write to {folder} ({error.strerror or first_line(error)}). Name another folder."
        raise UserError(f"--out: {storage_problem(error, folder) or other}") from error
    return forms, flaws


def _write_graphs(run: FinishedRun, folder: Path, int8: bool) -> dict[str, Path]:
    plain, small = (folder / file for file in GRAPHS.values())
    plain.parent.mkdir()
    log.info("Exporting to ONNX")
    has_types = "token_type_ids" in run.metadata.for_saving.tokenizer("a")
    write_onnx(run.feature_model.model, has_types, run.kind.head, run.result["max_length"], plain)
    if int8:
        from kdbench.shipping.onnx_int8 import write_int8  # it needs the `onnx` extra

        write_int8(plain, small, _probes(run))
    return {name: folder / file for name, file in GRAPHS.items() if (folder / file).exists()}


def _probes(run: FinishedRun) -> list[Tokens]:
    """Returns texts of random words, as single rows. Dev rows would flatter the score that int8 gets."""
    tokenizer, rng = run.metadata.tokenizer, random.Random(0)
    unfit = {*tokenizer.all_special_ids, *run.metadata.misread_tokens}
    ids = sorted(set(tokenizer.get_vocab().values()) - unfit)
    sides = run.task.text_columns
    texts = [
        [str(tokenizer.decode(rng.choices(ids, k=max(1, words // len(sides))))) for _ in sides]
        for words in _PROBE_WORDS
    ]
    inputs = run.split_tokenizer.in_memory(texts)
    return [inputs.tokens(row) for row in torch.arange(len(inputs)).split(1)]
