"""Resident memory at steps 200 and 2,000 on two workers, and Attention-92 under `ulimit -n 1024`."""

import re
from collections import defaultdict
from statistics import mean

import psutil

from benchmarks.harness import CORES, RESATTN, Bench, history, launched, show


def run(bench: Bench) -> None:
    flags = ["--data", bench.noise(1600, 8), "--width", 0.125, "-b", 8, "--mix-up", "--lr", 0.001, "--steps", 2100]
    # Means of the 100 steps up to each, since a single reading swings by the size of a DALI pipeline.
    resident: dict[str, dict[bool, list[int]]] = defaultdict(lambda: defaultdict(list))
    with bench.start(*launched(), *RESATTN, "train", *flags, "--log-steps", 10, cores=CORES) as job:
        assert job.stdout
        for line in job.stdout:
            if early_or_late := re.match(r"Step \d+, epoch (1|19):", line):
                for process in psutil.Process(job.pid).children(recursive=True):
                    if role := process.environ().get("DMLC_ROLE"):
                        name = f"{role} {process.environ().get('DMLC_WORKER_ID', '')}".strip()
                        resident[name][early_or_late[1] == "19"].append(process.memory_info().rss)
    for name, readings in resident.items():
        early, late = mean(readings[False]), mean(readings[True])
        show(f"{name}: {early / 2**20:.0f} MB at step 200, and at step 2,000 this times that", [late / early], 3)

    limited = ["sh", "-c", 'ulimit -n 1024; exec "$@"', "-"]
    folder = bench.new_run()
    flags = ["--data", bench.noise(64), "--save-dir", folder, *"--num-layers 92 -b 4 --steps 3 --lr 0.001".split()]
    bench.run(*limited, *launched(), *RESATTN, "train", *flags, cores=CORES)
    show("steps of full-width Attention-92 on two workers", [history(folder)[-1]["step"]], 0)
