"""Exchanging Attention-56's gradients between two workers, against the stock DistributedTrainer."""

from benchmarks.harness import CORES, Bench, launched, peer, show


def measure(bench: Bench, kind: str, steps: int = 10) -> list[float]:
    """Milliseconds and megabytes on the network for a step, and the fraction of a core that an idle worker uses."""
    answer = bench.run(*launched(), *peer("exchanging", kind, steps), cores=CORES[-2:]).answer
    return [answer["seconds"] * 1e3, answer["bytes"] / 1e6, answer["idle"]]


def run(bench: Bench) -> None:
    found = bench.interleaved({"ours": lambda: measure(bench, "none"), "stock": lambda: measure(bench, "stock")})
    for name, values in found.items():
        show(f"{name}, milliseconds", values[:, 0], 0)
    show("  times faster", found["stock"][:, 0] / found["ours"][:, 0])
    show("% of a core that an idle worker uses", 100 * found["ours"][:, 2])
