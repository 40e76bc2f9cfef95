"""Which processes a job has on each host, and the variables that tell each one its place."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from resattn.base.errors import LaunchError

# glibc would hand each received message's memory back, and fault it in again for the next.
_KEEP_FREED_MESSAGES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


@dataclass(frozen=True)
class Process:
    name: str  # "rank 3", "server 0" or "scheduler"
    command: list[str]  # empty for a server or the scheduler
    env: dict[str, str]

    @property
    def is_worker(self) -> bool:
        return bool(self.command)


@dataclass(frozen=True)
class Machine:
    """What a host reports of itself."""

    address: str
    cores: int
    gpus: list[str] = field(default_factory=list)
    free_port: int = 0


def worker_processes(
    command: list[str], worker: int, gpus: list[str], cores: int, env: dict[str, str]
) -> list[Process]:
    """One BytePS worker: a process for each GPU, or one on the CPU."""
    count = len(gpus) or 1
    shared = {**env, "DMLC_ROLE": "worker", "DMLC_WORKER_ID": str(worker), "BYTEPS_LOCAL_SIZE": str(count)}
    shared["OMP_NUM_THREADS"] = str(max(1, cores // count))
    if gpus:
        # All see all GPUs, since NCCL needs them; each takes the one of its local rank.
        shared["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
        # BytePS's NCCL never leaves the host, and would still listen on its outer address.
        shared["NCCL_SOCKET_IFNAME"] = "lo"
    return [
        Process(f"rank {worker * count + n}", command, {**shared, "BYTEPS_LOCAL_RANK": str(n)}) for n in range(count)
    ]


def plan_job(
    command: list[str], machines: list[Machine], counts: list[int | None], servers: int | None
) -> list[list[Process]]:
    """Each host's processes. A count is of GPUs or of CPU workers; None means all GPUs, or one worker."""
    hosts = list(map(_workers_on, machines, counts))
    if len({len(gpus) for workers in hosts for gpus in workers}) > 1:
        raise LaunchError("BytePS needs equally many GPUs on every host; choose the number with -n")
    total = sum(map(len, hosts))
    if servers is None:
        servers = 0 if total == 1 and machines[0].gpus else len(machines)  # one host's GPUs need only NCCL
    job = {"DMLC_NUM_WORKER": str(total)}
    if servers:
        root = {"DMLC_PS_ROOT_URI": machines[0].address, "DMLC_PS_ROOT_PORT": str(machines[0].free_port)}
        job |= {**root, "DMLC_NUM_SERVER": str(servers), "BYTEPS_FORCE_DISTRIBUTED": "1"}
    plans: list[list[Process]] = []
    for number, (machine, workers) in enumerate(zip(machines, hosts, strict=True)):
        # BytePS listens on DMLC_NODE_HOST alone.
        env = {**job, "DMLC_NODE_HOST": machine.address}
        serving = {**env, "OMP_NUM_THREADS": "1", "BYTEPS_OMP_THREAD_PER_GPU": str(min(4, max(1, machine.cores // 4)))}
        serving |= _KEEP_FREED_MESSAGES
        plan = [Process("scheduler", [], {**serving, "DMLC_ROLE": "scheduler"})] if servers and number == 0 else []
        plan += [
            Process(f"server {n}", [], {**serving, "DMLC_ROLE": "server"})
            for n in range(number, servers, len(machines))
        ]
        for worker, gpus in enumerate(workers, sum(map(len, hosts[:number]))):
            plan += worker_processes(command, worker, gpus, machine.cores // len(workers), env)
        plans.append(plan)
    return plans


def plan_from_environment(command: list[str], machine: Machine, environ: Mapping[str, str]) -> list[Process]:
    """What `bpslaunch` starts: the role in BytePS's own variables, or a job of this host alone."""
    role = environ.get("DMLC_ROLE", "worker").lower()
    if role not in ("worker", "server", "scheduler"):
        raise LaunchError(f"DMLC_ROLE is {role!r}, and takes worker, server or scheduler")
    workers = environ.get("DMLC_NUM_WORKER", "1")
    needed = ["DMLC_NUM_WORKER", "DMLC_NUM_SERVER", "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"]
    if role != "worker" or workers != "1" or environ.get("BYTEPS_FORCE_DISTRIBUTED") == "1":
        if role == "worker":
            needed.append("DMLC_WORKER_ID")
        if missing := [name for name in needed if not environ.get(name)]:
            raise LaunchError(
                f"a BytePS {role} in a cluster needs {', '.join(missing)}; `resattn launch` sets them all"
            )
    if role != "worker":
        return [Process(role, [], {"DMLC_ROLE": role})]
    if not command:
        raise LaunchError("no command to run; try `bpslaunch python train_cifar.py`")
    worker = environ.get("DMLC_WORKER_ID", "0")
    if not (worker.isdecimal() and workers.isdecimal() and int(worker) < int(workers)):
        raise LaunchError(f"DMLC_WORKER_ID is {worker}, and must be a number below DMLC_NUM_WORKER, {workers}")
    return worker_processes(command, int(worker), machine.gpus, machine.cores, {"DMLC_NUM_WORKER": workers})


def _workers_on(machine: Machine, count: int | None) -> list[list[str]]:
    """The GPUs of each BytePS worker."""
    if not machine.gpus:
        return [[] for _ in range(count or 1)]
    if count and count > len(machine.gpus):
        raise LaunchError(f"{machine.address}: {count} workers were asked for, and it shows {len(machine.gpus)} GPUs")
    return [machine.gpus[:count]]
