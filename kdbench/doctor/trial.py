"""The launcher's side: checks what it can itself, and sends a tiny run through the sweep's launcher."""

import json
import random
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

from kdbench.doctor.findings import Failed, Finding, Noted, examine
from kdbench.doctor.probe import Exchange, Order, Probe
from kdbench.files import write_text
from kdbench.launchers.jobs import literal
from kdbench.launchers.slots import divide_machine
from kdbench.models.sources import ModelSource, has_weights
from kdbench.runs.tracking import flatten
from kdbench.sweep.compose.axes import format_value
from kdbench.sweep.compose.composer import ConfigComposer
from kdbench.sweep.launch.app import run_sweep
from kdbench.sweep.planning.estimate import disk_warnings
from kdbench.sweep.planning.plan import Plan
from kdbench.training.backend.devices import reseed
from kdbench.training.spec import RunContext, RunSpec

_SECONDS_TO_REACH = 10
_WORDS = ["bad", "good", "the", "a", "film", "plot", "was", "is", "very", "and", "so", "it"]
_ROWS = 120


def examine_sweep(
    plan: Plan, overrides: Sequence[str], composer: ConfigComposer, folder: Path
) -> list[Finding]:
    """Returns the findings of every check, those of the launcher and those of a tiny run.

    `plan` is the sweep's, as a dry run. `folder` is empty, and lies in its store.
    """
    specs, exchange = _representatives(plan), Exchange(folder)
    found = list(_check_downloads(plan, specs, overrides))
    found += [
        Finding(check="disk", verdict="note", detail=detail, remedy=remedy)
        for detail, _, remedy in (warning.partition(". ") for warning in disk_warnings(plan))
    ]
    order = Order(context=plan.runs[-1].spec.context, specs=[] if plan.skipped else specs)

    def train() -> str:
        write_text(exchange.order, order.model_dump_json())
        with exchange.claim.held():
            return _train(order.context, overrides, composer, folder)

    remedy = f"Mend what it names, or the other failed checks first. The logs are in {folder}."
    training = examine("a tiny run", train, remedy)
    return [*found, *exchange.findings(), training]


def _representatives(plan: Plan) -> list[RunSpec]:
    """Returns one run for each choice of models, data and terms."""

    def inputs(spec: RunSpec) -> tuple[object, ...]:
        return *spec.sources, spec.data_digest, *(term.target for term in spec.terms.values())

    return list({inputs(run.spec): run.spec for run in plan.runs}.values())


def _check_downloads(plan: Plan, specs: list[RunSpec], overrides: Sequence[str]) -> Iterator[Finding]:
    command = shlex.join([*plan.planner.builder.program, *overrides]).replace("run", "prefetch", 1)
    remedy = f"On a machine with internet, and with the same HF_HOME and output_dir, run: {command}"

    def absent(source: ModelSource) -> str:
        try:
            get_hf_file_metadata(hf_hub_url(source.checkpoint, "config.json"), timeout=_SECONDS_TO_REACH)
        except Exception as error:  # the HTTP library's errors have no common base with the hub's
            raise Failed("they are not on disk, and the hub does not answer") from error
        raise Noted("they are not on disk yet, so the launch will download them", f"To do it now: {command}")

    for check in plan.skipped:
        yield Finding(check="download", verdict="failed", detail=f"cannot get {check}", remedy=remedy)
    for source in dict.fromkeys(source for spec in specs for source in spec.sources):
        if source.on_hub and source.folder != Path() and not has_weights(source.folder):
            yield examine(f"the weights of {source.checkpoint}", partial(absent, source), remedy)


def _train(context: RunContext, overrides: Sequence[str], composer: ConfigComposer, folder: Path) -> str:
    """Trains CKD for a few steps, with the sweep's launcher, hardware and speed switches."""
    shared = flatten({key: context.config[key] for key in ("hardware", "speed")})
    tiny = [
        *_write_inputs(folder),
        *(f"++{key}={format_value(value)}" for key, value in shared.items()),
        f"output_dir={literal(folder)}",
        f"seed=range({_runs_to_fill(context)})",
        *("method=ckd", "lr=1e-3", "epochs=3", "max_length=32", "select=last"),
        f"batch_size={max(16, context.hardware.devices_per_run)}",
        *(f"+terms.probe._target_={Probe.__module__}.Probe", "+terms.probe.weight=0"),
        f"+terms.probe.folder={literal(folder)}",
        *("checkpoint.every_steps=10", "wandb.mode=disabled", "report.enabled=false"),
    ]
    result = run_sweep(tiny, composer, multirun=True, launcher_of=overrides)
    assert result is not None
    for cause in result.failures.values():
        raise Failed(cause)
    run = result.store.run(result.manifest.final_runs[0])
    records = map(json.loads, run.curve.read_text(encoding="utf-8").splitlines())
    first, *_, last = (record["train/loss"] for record in records if "train/loss" in record)
    if not last < first:
        raise Failed(f"its loss went from {first:.3g} to {last:.3g}, so it learnt nothing")
    return f"its loss fell from {first:.3g} to {last:.3g}"


def _runs_to_fill(context: RunContext) -> int:
    """Returns how many runs reach every local GPU, and share each as the sweep's will."""
    if "slots" not in context.config["hardware"]:  # only `hardware=local` has the key
        return context.slots.runs_per_gpu
    slots = divide_machine(context.hardware, context.slots)
    return len(slots) if slots[0].gpu else min(2, len(slots))


def _write_inputs(folder: Path) -> list[str]:
    """Writes a random teacher and a table, and returns their overrides. The trial then needs no download."""
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    sizes: dict[str, Any] = {
        "hidden_size": 64,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "intermediate_size": 128,
    }
    config = BertConfig(
        vocab_size=len(vocabulary), id2label=dict(enumerate(_WORDS[:2])), initializer_range=0.1, **sizes
    )
    reseed(torch.device("cpu"), "doctor")
    teacher = BertForSequenceClassification(config)
    teacher.classifier.bias.data += 0.1  # as a trained head's have left zero
    teacher.save_pretrained(folder / "teacher")
    BertTokenizer(vocab={word: index for index, word in enumerate(vocabulary)}).save_pretrained(
        folder / "teacher"
    )
    draw, labels = random.Random(0), _WORDS[:2] * (_ROWS // 2)
    rows = (
        f"{' '.join(draw.choices(_WORDS[2:], k=draw.randint(8, 24)))} {label},{label}" for label in labels
    )
    write_text(folder / "texts.csv", "\n".join(["text,label", *rows]))
    return [
        *("task=table", f"task.train={literal(folder / 'texts.csv')}"),
        *("teacher=ready", f"teacher.checkpoint={literal(folder / 'teacher')}"),
        *("student=from_teacher", "student.layers=2"),
    ]
