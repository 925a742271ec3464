"""The checks that run where the job runs. A term is the one way to get code there under any launcher."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from kdbench.doctor.arithmetic import check_arithmetic
from kdbench.doctor.findings import Finding
from kdbench.doctor.surroundings import check_device, check_inputs, check_store, check_wandb
from kdbench.features import Batch, Features
from kdbench.files import write_bytes
from kdbench.runs.claims import Claim
from kdbench.schema import Schema
from kdbench.terms.base import Context, Needs, Term
from kdbench.training.backend import devices
from kdbench.training.spec import RunContext, RunSpec

_FINDINGS = TypeAdapter(list[Finding])


class Order(Schema):
    """What the job is to check."""

    context: RunContext  # the sweep's
    specs: list[RunSpec]  # enough of its runs to name every model, data set and term


class Exchange:
    """The files through which the launcher and the job talk."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.claim = folder, Claim(folder / "launcher.claim")
        self.order, self._findings_file = folder / "order.json", folder / f"findings-{uuid.uuid4().hex}.json"

    def findings(self) -> list[Finding]:
        """Returns the findings of all runs: every device, every failure, and one of each other check."""
        files = sorted(self.folder.glob("findings-*.json"))
        found = [finding for file in files for finding in _FINDINGS.validate_json(file.read_bytes())]
        checks = dict.fromkeys(finding.check for finding in found)
        by_check = ([finding for finding in found if finding.check == check] for check in checks)
        return [finding for same_check in by_check for finding in _worth_showing(same_check)]

    def report(self, findings: list[Finding]) -> None:
        """Writes this run's findings so far, for the launcher to read."""
        write_bytes(self._findings_file, _FINDINGS.dump_json(findings))


def _worth_showing(findings: list[Finding]) -> list[Finding]:
    failed = [finding for finding in findings if finding.verdict == "failed"]
    return list(dict.fromkeys(findings if findings[0].check == "device" else failed or findings[:1]))


class Probe(Term):
    """Examines the machine before the first step, and adds nothing to the loss."""

    needs = Needs(teacher=False)

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.exchange = Exchange(Path(folder))

    def prepare(self, context: Context) -> None:
        found: list[Finding] = []
        with torch.enable_grad():
            for finding in self._checks(Order.model_validate_json(self.exchange.order.read_bytes())):
                found.append(finding)
                self.exchange.report(found)  # after each, since a bad kernel can end the process

    def forward(self, student: Features, summary: None, batch: Batch) -> Tensor:
        return student.logits.new_zeros(())

    def _checks(self, order: Order) -> Iterator[Finding]:
        context, folder = order.context, self.exchange.folder
        device = devices.choose_device(context.hardware)
        yield check_device(device, context)
        yield from check_store(folder, self.exchange.claim)
        yield from check_inputs(order.specs)
        yield check_wandb(context.wandb, folder)
        yield from check_arithmetic(device, context.hardware, context.speed.compile)
