"""Analyses one run."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from kdbench.analysis.answers import disagreements, read_predictions
from kdbench.analysis.cost import costs, time_against_baseline
from kdbench.analysis.structure import Trace, cka, noise_cka, relation_differences, token_maps
from kdbench.analysis.teachers import Reference
from kdbench.console import log, progress_bar
from kdbench.errors import UserError
from kdbench.features import Features
from kdbench.models.feature_model import FeatureModel
from kdbench.runs.analyses import Analysis, Cost, Insides, Side, TokenMaps
from kdbench.shipping.finished import FinishedRun, LoadedModel
from kdbench.tasks.sampling import sample
from kdbench.tasks.split import Split

BATCH_SIZE = 32
_FEWEST_ROWS = 3  # CKA says nothing about two
_MAPPED_TOKENS = 48


@dataclass(frozen=True)
class Options:
    """The settings of `kdbench analyze`, and the costs that it has measured so far."""

    rows: int  # of dev, for the diagnostics on hidden states
    example: int | None  # the dev row whose tokens are mapped
    disagreements: int
    # Models of one size share their timing, so that noise does not pass for a difference.
    measured: dict[Hashable, list[Cost]] = field(default_factory=dict)


def examine(run: FinishedRun, teacher: Reference, options: Options) -> Analysis:
    """Analyses a run against a teacher.

    Without both models' weights it uses their stored predictions alone.
    """
    name = run.result["id"]
    if teacher.run.result["split_digests"]["dev"] != run.result["split_digests"]["dev"]:
        raise UserError(f"run {name} and the teacher {teacher.name} were scored on different dev rows.")
    run.require_predictions()
    teacher.run.require_predictions()
    dev, of_student, of_teacher = run.dev(), read_predictions(run.kind, run.folder), teacher.predictions()
    if options.example is not None and options.example not in dev.rows:
        some = ", ".join(map(str, dev.rows[:5]))
        raise UserError(f"--example {options.example} is not among the dev rows of run {name}: {some}, ...")
    try:
        insides = _insides({"student": run.load(dev), "teacher": teacher.load(dev)}, run, dev, options)
    except UserError as error:
        log.warning(f"only the predictions of run {name} are analysed: {error}")
        insides = None
    return Analysis(
        run=name,
        teacher=teacher.name,
        restoration=run.kind.restoration(of_student.predictions, of_teacher.predictions),
        disagreements=disagreements(run.kind, dev, of_student, of_teacher, options.disagreements),
        time_against_kd=time_against_baseline(run.result, run.store),
        insides=insides,
    )


@torch.no_grad()
def _insides(models: dict[Side, LoadedModel], run: FinishedRun, dev: Split, options: Options) -> Insides:
    """Returns the diagnostics that need both models' hidden states."""
    inputs = [loaded.inputs for loaded in models.values()]
    if min(map(len, inputs)) < _FEWEST_ROWS or len(inputs[0]) != len(inputs[1]):
        raise UserError(
            f"hidden states are compared on at least {_FEWEST_ROWS} inputs that both models share."
        )
    feature_models = {
        side: FeatureModel(loaded.model).to(run.device).eval() for side, loaded in models.items()
    }

    def read(side: Side, rows: Tensor) -> Features:
        layers = tuple(range(feature_models[side].shape.layers + 1))
        return (
            feature_models[side]
            .forward(models[side].inputs.tokens(rows), output_hidden_states=True)
            .features(layers)
        )

    rows = torch.from_numpy(sample(np.arange(len(inputs[0])), options.rows))
    size = min(BATCH_SIZE, len(rows))
    batches = rows[: len(rows) - len(rows) % size].split(size)  # CKA compares batches of one size
    shares_tokens = inputs[0].table["ids"].equals(inputs[1].table["ids"])
    traces, differences, floors = {side: Trace() for side in models}, [], []
    ids = run.kind.row_classes(dev)
    with progress_bar("analysing", len(batches), unit="batch") as bar:
        for batch in batches:
            classes = None if ids is None else torch.from_numpy(ids)[batch].to(run.device)
            features = {side: read(side, batch) for side in models}
            for side, trace in traces.items():
                trace.add(features[side], classes)
            differences.append(relation_differences(features["student"], features["teacher"], shares_tokens))
            floors.append(noise_cka(features["student"], features["teacher"]))
            bar.update()

    position, example = _example(models["student"], dev, options.example)
    maps = {side: _maps(loaded, read(side, position), position) for side, loaded in models.items()}
    sizes = tuple(
        (len(loaded.inputs), int(loaded.inputs.lengths.sum()), loaded.model.num_parameters())
        for loaded in models.values()
    )
    if sizes not in options.measured:
        options.measured[sizes] = costs(list(models.values()))
    student, teacher = traces["student"], traces["teacher"]
    return Insides(
        rows=size * len(batches),
        batch_size=size,
        batch_cka=cka(torch.stack(teacher.grams), torch.stack(student.grams)).tolist(),
        noise_cka=fmean(floors),
        layer_cka=cka(student.layer_grams(), teacher.layer_grams()).tolist(),
        relation_difference={
            name: fmean(of_batch[name] for of_batch in differences) for name in differences[0]
        },
        intra_class_similarity={side: trace.mean_similarity() for side, trace in traces.items()},
        example=example,
        token_maps=maps,
        cost=dict(zip(models, options.measured[sizes], strict=True)),
        threads=torch.get_num_threads(),
    )


def _example(student: LoadedModel, dev: Split, row: int | None) -> tuple[Tensor, int]:
    """Returns an example's position among the inputs [1], and its row in the file.

    By default it is the first of about 16 tokens.
    """
    table = student.inputs.table
    rows = dev.rows[table["example"].to_numpy()] if "example" in table.column_names else dev.rows  # by window
    position = np.abs(student.inputs.lengths - 16).argmin() if row is None else (rows == row).argmax()
    return torch.tensor([position]), int(rows[position])


def _maps(model: LoadedModel, features: Features, position: Tensor) -> TokenMaps:
    ids = model.inputs.tokens(position).input_ids[0, :_MAPPED_TOKENS].tolist()
    tokens = list(model.metadata.tokenizer.convert_ids_to_tokens(ids))
    return TokenMaps(tokens=tokens, by_normalization=token_maps(features.hidden[0, -1, :_MAPPED_TOKENS]))
