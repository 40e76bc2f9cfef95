"""Reading and augmenting CIFAR records on the CPU, against Gluon's DataLoader with the same transforms."""

from benchmarks.harness import RESATTN, STEPS, Bench, history, peer, show

_IMAGES = 20_000


def run(bench: Bench) -> None:
    data = bench.noise(_IMAGES)
    found = bench.in_turn(
        {
            "DALI": lambda: bench.run(*peer("loading", "dali", data)).answer,
            "Gluon": lambda: bench.run(*peer("loading", "gluon", data)).answer,
        }
    )
    for name, values in found.items():
        show(f"{name}, images a CPU-second", values, 0)
    show("  times faster", found["DALI"] / found["Gluon"])
    show("% of Attention-56's steps spent waiting for data", [100 * _waiting(bench) for _ in range(bench.rounds)])


def _waiting(bench: Bench) -> float:
    """Without the pipeline's start, which an epoch of real length pays once."""
    flags = ["--steps", 3 * STEPS, "--log-steps", STEPS, "--lr", 0.001, "--save-dir", folder := bench.new_run()]
    bench.run(*RESATTN, "train", "--data", bench.noise(_IMAGES), *flags)
    early, late = history(folder)[:2]
    return (late["data_wait"] * late["time"] - early["data_wait"] * early["time"]) / (late["time"] - early["time"])
