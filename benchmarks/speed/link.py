"""The BytePS paper's exchange time against two hosts on a slow link, and what it predicts. Needs root and iproute2."""

from benchmarks.harness import CORES, RESATTN, ROOT, Bench, peer, show
from tests.launch.network import Network

MODEL_BYTES = 4 * 7_467_370
LINK_BITS = 400e6
# Of an assumed step of Attention-56 at batch 128 on a GPU, and the fraction of it that the backward pass takes.
STEP_SECONDS, BACKWARD_FRACTION = 0.1, 2 / 3


def best_exchange(hosts: int, servers: int, bits_a_second: float) -> float:
    """Jiang et al., OSDI 2020, for n GPU hosts and k <= n hosts that only serve."""
    n, k = hosts, servers
    return 2 * n * (n - 1) * MODEL_BYTES / ((n * n + k * n - 2 * k) * bits_a_second / 8) if n > 1 else 0


def run(bench: Bench) -> None:
    with Network(bench.folder, 2) as network:
        for host in network.hosts:
            host.run(*f"tc qdisc add dev eth0 root tbf rate {LINK_BITS:.0f} burst 256k latency 50ms".split())
        launching = [*network.hosts[0].enter, *RESATTN, "launch", *network.launch_flags(), "--"]
        command = [*launching, "env", f"PYTHONPATH={ROOT}", *peer("exchanging", "none", 4)]
        found = bench.interleaved({"seconds": lambda: bench.run(*command, cores=CORES).answer["seconds"]})["seconds"]
    show(f"two hosts at {LINK_BITS / 1e6:.0f} Mbit/s, seconds", found)
    show("  over the formula's", found / best_exchange(2, 0, LINK_BITS))
    print(
        f"Predicted for hosts of 8 GPUs and a step of {STEP_SECONDS} s: exchange, efficiency without and with overlap"
    )
    for gpus, gigabits, apart in ((g, b, a) for g in (8, 64, 256) for b in (10, 100) for a in (False, True)):
        seconds = best_exchange(gpus // 8, gpus // 8 if apart else 0, gigabits * 1e9)
        efficiencies = (
            STEP_SECONDS / (STEP_SECONDS + max(0, seconds - hidden)) for hidden in (0, STEP_SECONDS * BACKWARD_FRACTION)
        )
        where = "on hosts of their own" if apart else "on the GPU hosts"
        print(
            f"{gpus:4} GPUs, {gigabits:3} Gbit/s, servers {where:22}{1e3 * seconds:5.1f} ms",
            *(f"{efficiency:5.0%}" for efficiency in efficiencies),
        )
