"""From the command to the end of Attention-56's first step, on CIFAR's number of records and on ten times as many."""

import time
from functools import partial

from benchmarks.harness import CORES, RESATTN, Bench, show

_RECORDS = 50_000


def run(bench: Bench) -> None:
    def seconds_to_first_step(count: int) -> float:
        # An installed program has its bytecode.
        command = ["env", "--unset=PYTHONDONTWRITEBYTECODE", *RESATTN, "train", "--log-steps", 1]
        data = bench.noise(count)
        start = time.perf_counter()
        with bench.start(*command, "--data", data, "--save-dir", bench.new_run(), cores=CORES) as process:
            assert process.stdout
            next(line for line in process.stdout if line.startswith("Step 1,"))
            seconds = time.perf_counter() - start
            process.kill()
        return seconds

    contenders = {
        "cifar": partial(seconds_to_first_step, _RECORDS),
        "larger": partial(seconds_to_first_step, 10 * _RECORDS),
    }
    # The first run on a set hashes its images. The very first also compiles the bytecode and the operators.
    first_runs = {name: measure() for name, measure in contenders.items()}
    found = bench.interleaved({**contenders})
    show(f"{_RECORDS:,} records, seconds", found["cifar"], 1)
    show("  the first run on them", [first_runs["cifar"]], 1)
    show("  ten times the records, over that", found["larger"] / found["cifar"])
