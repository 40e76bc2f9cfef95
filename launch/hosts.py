"""The hosts of a job, and the command that starts the agent on each: locally, over ssh or under Slurm."""

import os
import re
import shlex
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from resattn.base.errors import LaunchError

# Isolated, so that a `launch` folder in the working directory cannot stand in for this one.
AGENT = [sys.executable, "-I", "-m", "resattn.launch.agent"]
# srun would take these from the job: its --gpus do not fit on one node, and --exclusive clashes with --whole.
_NOT_FOR_STEPS = ("EXCLUSIVE", "GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK", "TRES_PER_TASK")
_HOST = re.compile(r"(\w[\w.-]*@)?\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Host:
    name: str
    agent: list[str]
    count: int | None = None  # of GPUs, or of CPU workers
    address: str | None = None  # where the others reach it; by default where ssh did

    @property
    def is_local(self) -> bool:
        return self.agent == AGENT


def local_host(count: int | None = None) -> Host:
    return Host("localhost", AGENT, count, "127.0.0.1")


def ssh_hosts(path: Path, ssh: str, count: int | None) -> list[Host]:
    """A host on each line, as `[user@]name [slots=N] [address=IP]`; `name:N` and `name N` give the slots too."""
    hosts: dict[str, Host] = {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        text = re.sub(r"\s*=\s*", "=", line.partition("#")[0])
        words = [word for word in re.split(r"[\s,;:]+", text) if word]
        if not words:
            continue
        name, *rest = words
        pairs = dict(word.lower().partition("=")[::2] if "=" in word else ("slots", word) for word in rest)
        slots = pairs.pop("slots", None)
        address = pairs.pop("address", None)
        if (
            pairs
            or not _HOST.fullmatch(name)
            or not re.fullmatch(r"[1-9]\d{0,2}", slots or "1")
            or len(rest) > bool(slots) + bool(address)
        ):
            raise LaunchError(f"{path}: line {number} is not `[user@]name [slots=N] [address=IP]`: {line.strip()!r}")
        if name in hosts:
            raise LaunchError(f"{path}: line {number} names {name} again; give it slots=N instead")
        agent = [*shlex.split(ssh), "-T", "-o", "BatchMode=yes", name, shlex.join(AGENT)]
        hosts[name] = Host(name, agent, count or (int(slots) if slots else None), address)
    if not hosts:
        raise LaunchError(f"{path}: it names no host")
    return list(hosts.values())


def slurm_hosts(count: int | None) -> list[Host]:
    """The allocation's nodes, if this is a Slurm job of several."""
    if int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) < 2:
        return []
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise LaunchError("run `resattn launch` once in the batch script, not under srun: it starts the nodes itself")
    hosts, gpus = [], _allocated_gpus()
    unset = ["env", *(f"--unset=SLURM_{name}" for name in _NOT_FOR_STEPS)]
    for node in _scontrol("hostnames", os.environ["SLURM_JOB_NODELIST"]).split():
        listed = re.search(r"NodeAddr=(\S+)", _scontrol("node", node))
        srun = ["srun", f"--nodelist={node}", *"--nodes=1 --ntasks=1 --whole --overlap --cpu-bind=none --quiet".split()]
        if gpus.get(node):
            srun.append(f"--gres={gpus[node]}")
        hosts.append(Host(node, [*unset, *srun, *AGENT], count, socket.gethostbyname(listed[1] if listed else node)))
    return hosts


def _allocated_gpus() -> dict[str, str]:
    """Each node's GPUs, as --gres spells it. Left to itself, a step gets none of those that --exclusive brought."""
    gres: dict[str, str] = {}
    job = _scontrol("--details", "job", os.environ["SLURM_JOB_ID"])
    for nodes, resources in re.findall(r"^\s*Nodes=(\S+) .*GRES=(\S*)", job, re.MULTILINE):
        gpus = ",".join(re.findall(r"(?:^|,)(gpu:(?:[\w.-]+:)?[1-9]\d*)(?=[(,]|$)", resources))
        gres |= dict.fromkeys(_scontrol("hostnames", nodes).split(), gpus)
    return gres


def _scontrol(*subject: str) -> str:
    answer = subprocess.run(["scontrol", "show", *subject], capture_output=True, text=True, check=False)
    if answer.returncode:
        raise LaunchError(f"scontrol show {' '.join(subject)}: {(answer.stderr or answer.stdout).strip()}")
    return answer.stdout
