"""Measured latencies, kept beside a sweep's manifest. Models of one size share theirs."""

from contextlib import suppress

from pydantic import ValidationError

from kdbench.files import write_json
from kdbench.runs.store import FORMAT, Result, Store
from kdbench.schema import Positive, Schema

ModelKey = tuple[str, int, int, int]  # the digest of the rows, max_length, layers, parameters
Timings = dict[ModelKey, float]  # milliseconds for one text


class _Timing(Schema):
    data_digest: str
    max_length: int
    layers: int
    parameters: int
    milliseconds: Positive


class _File(Schema):
    format: int = FORMAT
    models: list[_Timing]


def model_key(result: Result) -> ModelKey:
    return result["data_digest"], result["max_length"], result["model"]["layers"], result["parameters"]


def teacher_key(student: Result) -> ModelKey:
    return *model_key(student)[:2], student["teacher"]["layers"], student["teacher"]["parameters"]


def read_timings(store: Store, sweep_id: str) -> Timings:
    """Returns a sweep's stored latencies. Empty if there are none, since they can be measured again."""
    with suppress(OSError, ValidationError):
        models = _File.model_validate_json((store.sweep(sweep_id) / "latency.json").read_bytes()).models
        return {
            (timing.data_digest, timing.max_length, timing.layers, timing.parameters): timing.milliseconds
            for timing in models
        }
    return {}


def write_timings(store: Store, sweep_id: str, timings: Timings) -> None:
    models = [
        _Timing(
            data_digest=digest,
            max_length=length,
            layers=layers,
            parameters=parameters,
            milliseconds=milliseconds,
        )
        for (digest, length, layers, parameters), milliseconds in timings.items()
    ]
    write_json(store.sweep(sweep_id) / "latency.json", _File(models=models).model_dump())
