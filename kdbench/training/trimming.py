"""Trims a trained student's vocabulary, and spares the training where a run without the trim has done it."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from safetensors.torch import load_model

from kdbench.console import log
from kdbench.models.integrity import find_damage
from kdbench.models.sources import weight_files
from kdbench.models.vocabulary import trim_vocabulary
from kdbench.runs.store import Result, Store
from kdbench.training.corrections import past_faults
from kdbench.training.loop.trainer import Trainer
from kdbench.training.setup import Setup
from kdbench.training.spec import RunSpec
from kdbench.training.student import Student


def take_over_untrimmed(setup: Setup, student: Student, trainer: Trainer) -> bool:
    """Loads the weights and curves of the same run with the whole vocabulary. Returns whether it could.

    Trimming comes after the last step, so that run has trained just as this one would.
    """
    spec = setup.spec
    if spec.model.vocabulary is None or spec.context.replaces or spec.score_scale:  # whose head is converted
        return False
    if spec.training.train.callbacks or any(term.save_parameters for term in spec.terms.values()):
        return False  # the model does not hold their state
    if (found := setup.group.from_first(lambda: _load_untrimmed(setup, student))) is None:
        return False
    setup.group.copy_from_first(student.network)
    result, records = found
    trainer.metric_logger.load_state_dict({"records": records, "window": {}})
    state = trainer.state
    state.step, state.selected_epoch = result["steps"], result["selected_epoch"]
    state.seconds, state.selected_step = result["train_seconds"], result.get("selected_step", 0)
    state.measured_weights = result.get("measured_weights", {})
    state.has_stopped = state.step < trainer.sampler.total_steps
    log.info(f"  run {result['id']} has done this training, with the whole vocabulary")
    return True


def _load_untrimmed(setup: Setup, student: Student) -> tuple[Result, list[dict[str, Any]]] | None:
    """Loads that run's weights if they are fit for use, and returns its result and its curve."""
    spec = setup.spec
    whole = spec.model.model_copy(update={"vocabulary": None})
    untrimmed = RunSpec.model_validate(spec.model_dump() | {"model": whole}).folder  # a copy keeps the id
    result, files = untrimmed.result(), weight_files(untrimmed.model)
    if result is None or len(files) != 1 or result["term_sources"] != spec.term_sources:
        return None
    teacher = result.get("teacher", {}).get("weights_digest")
    if teacher != (setup.teacher and setup.teacher.digest) or find_damage(untrimmed.model, result):
        return None
    if past_faults(spec, result):  # this run's result would not show them
        return None
    try:
        records = [json.loads(line) for line in untrimmed.curve.read_bytes().splitlines()]
    except (OSError, ValueError):
        return None
    load_model(student.network.model, files[0])
    return result, records


def trimmed(setup: Setup, student: Student, size: int) -> Student:
    """Trims the student's model in place. Returns the student with its new tokenizer and tokens."""
    chunks = student.splits["train"].table["ids"].chunks
    whole = student.network.model.config.vocab_size
    counts = sum(
        (np.bincount(chunk.flatten().to_numpy(), minlength=whole) for chunk in chunks),
        np.zeros(whole, np.int64),
    )
    metadata = trim_vocabulary(student.network.model, student.metadata, counts, size)
    tokenizer = setup.data.kind.tokenizer(metadata.tokenizer, setup.spec.training.max_length)
    cache = Store(setup.spec.context.output_dir).cache
    scored = {
        name: tokenizer.stored(split, metadata.source.version, cache)
        for name, split in setup.data.splits.items()
        if name != "train"
    }
    log.info(
        f"  the vocabulary is trimmed from {whole:,} tokens to {student.network.model.config.vocab_size:,}; "
        f"the training texts use {np.count_nonzero(counts):,}"
    )
    return replace(student, metadata=metadata, splits=student.splits | scored)
