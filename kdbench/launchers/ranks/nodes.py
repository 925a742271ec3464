"""The ranks of a SLURM job. It has one task a node: the first is rank 0, and each other a host."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

from kdbench.errors import UserError
from kdbench.files import write_json
from kdbench.launchers.ranks.meeting import SECONDS_TO_ARRIVE, Meeting, serve, wait_until
from kdbench.launchers.ranks.seats import Place
from kdbench.runs.slurm_queue import slurm
from kdbench.training.spec import RunSpec

# A killed job leaves its note behind, and a cluster may give its id out again.
_NAMING_A_START = ("JOB_ID", "RESTART_COUNT", "STEP_ID", "SRUN_COMM_PORT")


@contextmanager
def place_in_job(spec: RunSpec) -> Iterator[Place]:
    """Yields this task's place. Rank 0 leaves its address in the store, which all nodes see."""
    context = spec.context
    size, nodes = context.hardware.devices_per_run, context.cluster.nodes
    if nodes == 1:
        yield Place(size, range(size))
        return
    task, per_node = int(os.environ["SLURM_PROCID"]), size // nodes
    ranks = range(task * per_node, (task + 1) * per_node)
    start = "-".join(os.getenv(f"SLURM_{name}", "0") for name in _NAMING_A_START)
    note = context.output_dir / "locks" / "ranks" / f"{start}.json"
    if task:
        yield Place(size, ranks, meeting=_read(note))
        return
    node = os.environ["SLURMD_NODENAME"]
    address = [*slurm("sinfo", "--noheader", "--all", f"--nodes={node}", "--format=%o").split(), node][0]
    on_loopback = _is_loopback(address)  # then SLURM itself has all its nodes on this machine
    server = serve(on_loopback)
    try:
        write_json(note, {"host": address, "port": server.port, "on_loopback": on_loopback})
        yield Place(size, ranks, meeting=Meeting(address, server.port, on_loopback))
    finally:
        note.unlink(missing_ok=True)


def _read(note: Path) -> Meeting:
    def is_there() -> bool:
        with suppress(OSError):
            return note in note.parent.iterdir()  # a listing makes NFS look again
        return False

    if not wait_until(is_there, SECONDS_TO_ARRIVE):
        raise UserError(f"output_dir: this node does not see {note}. Name a folder that all the nodes share.")
    return Meeting(**json.loads(note.read_bytes()))


def _is_loopback(address: str) -> bool:
    with suppress(ValueError):  # a name, which may mean loopback on its own node and on no other
        return ip_address(address).is_loopback
    return False
