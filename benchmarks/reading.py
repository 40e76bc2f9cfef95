"""Reading and augmenting CIFAR records on the CPU, against Gluon's DataLoader with the same transforms."""

from benchmarks.harness import Bench, peer, show


def run(bench: Bench) -> None:
    data = bench.noise(10_000)
    found = bench.in_turn(
        {
            "DALI": lambda: bench.run(*peer("loading", "dali", data)).answer,
            "Gluon": lambda: bench.run(*peer("loading", "gluon", data)).answer,
        }
    )
    for name, values in found.items():
        show(f"{name}, images a CPU-second", values, 0)
    show("  times faster", found["DALI"] / found["Gluon"])
