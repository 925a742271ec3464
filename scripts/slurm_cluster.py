"""A private SLURM on loopback, for tests. It needs root, and Debian's slurmctld, slurmd,
slurm-client and munge.

python scripts/slurm_cluster.py start DIR   # prints the SLURM_CONF that clients need
python scripts/slurm_cluster.py stop DIR

It has four stand-in GPUs, arrays of at most 4 jobs, and a partition `urgent` that pre-empts `main`.
`--max-jobs N` sets MaxJobCount, and makes SLURM forget ended jobs within seconds.
`--nodes N` starts that many nodes, all on this machine and each with those GPUs.
"""

import argparse
import os
import shutil
import signal
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

PROGRAMS = ("slurmctld", "slurmd", "munged", "sbatch", "srun", "squeue")
GPUS = 4
_SECONDS_TO_WAIT = 60

_CONFIG = """ClusterName=kdbench
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=10
ReturnToService=2
MaxArraySize=4
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0 PriorityTier=1
PartitionName=urgent Nodes=ALL MaxTime=60 PriorityTier=2 PreemptMode=OFF
"""
_NODE = "NodeName={} NodeHostname={} NodeAddr=127.0.0.1 Port={} CPUs=16 RealMemory=16000 Gres=gpu:{}"


def obstacle() -> str | None:
    """Returns why this machine cannot run the cluster, or None if it can."""
    if missing := [name for name in PROGRAMS if shutil.which(name) is None]:
        return f"SLURM is not installed (no {missing[0]})"
    return None if os.geteuid() == 0 else "the test cluster needs root"


def start(folder: Path, max_jobs: int | None = None, nodes: int = 1) -> Path:
    """Starts the daemons, waits until the nodes are idle, and returns the path of slurm.conf."""
    conf, host = folder / "slurm.conf", socket.gethostname().partition(".")[0]
    names, (port, *ports) = [host, *(f"{host}-{n}" for n in range(2, nodes + 1))], _free_ports(nodes + 1)
    for subfolder in ("state", *(f"spool/{name}" for name in names)):
        (folder / subfolder).mkdir(parents=True, exist_ok=True)
    limits = f"MaxJobCount={max_jobs}\nMinJobAge=5\n" if max_jobs else ""
    lines = "\n".join(_NODE.format(name, host, own, GPUS) for name, own in zip(names, ports, strict=True))
    conf.write_text(_CONFIG.format(host=host, folder=folder, port=port, nodes=lines) + limits)
    for number in range(GPUS):
        with suppress(FileExistsError):
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{GPUS - 1}]\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    files = {
        "socket": "munge.sock",
        "key-file": "munge.key",
        "pid-file": "munged.pid",
        "log-file": "munged.log",
        "seed-file": "munge.seed",
    }
    environment = os.environ | {"SLURM_CONF": str(conf)}
    munged = ["munged", "--force", *(f"--{flag}={folder / name}" for flag, name in files.items())]
    for command in (munged, ["slurmctld", "-c"], *(["slurmd", "-N", name] for name in names)):
        subprocess.run(
            command, env=environment, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    while set(_ask(conf, "sinfo", "--noheader", "--format=%T").split()) != {"idle"}:
        if time.monotonic() > deadline:
            stop(folder)
            raise TimeoutError(f"a node did not come up. See the logs in {folder}")
        time.sleep(0.2)
    return conf


def stop(folder: Path) -> None:
    """Cancels its jobs, and ends its daemons by their own pid files."""
    conf, deadline = folder / "slurm.conf", time.monotonic() + _SECONDS_TO_WAIT
    while (jobs := _ask(conf, "squeue", "--noheader", "--format=%F").split()) and time.monotonic() < deadline:
        _ask(conf, "scancel", *jobs)
        time.sleep(1)
    for path in (*folder.glob("slurmd-*.pid"), folder / "slurmctld.pid", folder / "munged.pid"):
        with suppress(OSError, ValueError):
            process = int(path.read_text())
            if Path(f"/proc/{process}/comm").read_text().strip() == path.stem.partition("-")[0]:
                os.kill(process, signal.SIGTERM)


def _ask(conf: Path, *command: str) -> str:
    return subprocess.run(
        command, env=os.environ | {"SLURM_CONF": str(conf)}, capture_output=True, text=True
    ).stdout


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--max-jobs", type=int)
    parser.add_argument("--nodes", type=int, default=1)
    flags = parser.parse_args()
    if reason := obstacle():
        parser.error(reason)
    if flags.action == "start":
        print(f"export SLURM_CONF={start(flags.folder, flags.max_jobs, flags.nodes)}")
    else:
        stop(flags.folder)
