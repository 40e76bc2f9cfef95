"""From the command to the end of Attention-56's first step, on CIFAR's 50,000 records and on ten times as many."""

import time

from benchmarks.harness import CORES, RESATTN, Bench, show


def run(bench: Bench) -> None:
    def first_step(count: int) -> float:
        data, start = bench.noise(count), time.perf_counter()
        with bench.start(*RESATTN, "train", "--data", data, "--log-steps", 1, cores=CORES) as process:
            assert process.stdout
            next(line for line in process.stdout if line.startswith("Step 1,"))
            seconds = time.perf_counter() - start
            process.kill()
        return seconds

    found = bench.in_turn({"50,000": lambda: first_step(50_000), "500,000": lambda: first_step(500_000)})
    for name, values in found.items():
        show(f"{name} records, seconds", values, 1)
    show("  the larger set's time over the smaller's", found["500,000"] / found["50,000"])
