"""The fault drill: kill a random process at a random moment, 10 times a round. Every run must end on the same bits."""

import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.harness import CORES, RESATTN, Bench, finish, history, show

KILLS_A_RUN = 5
NET = "--model attention_mini --width 0.1 -b 8 -j 1".split()
RECIPE = "--epochs 30 --lr 0.01 --mix-up --ema 0.9 --save-steps 3 --keep-last 1".split()


def run(bench: Bench) -> None:
    rng, victims, endings = random.Random(0), Counter[str](), []

    def command(folder: Path) -> list[Any]:
        training = ["train", *NET, *RECIPE, "--data", bench.noise(256, 16), "--save-dir", folder]
        return [*RESATTN, "launch", "-n", 2, "--max-restarts", KILLS_A_RUN, "--", *RESATTN, *training]

    unbroken = bench.run(*command(whole := bench.new_run()), cores=CORES)
    training_seconds = history(whole)[-1]["run_time"]
    runs = 0
    while victims.total() < 10 * bench.rounds:
        job = bench.start(*command(folder := bench.new_run()), cores=CORES)
        for restart in range(KILLS_A_RUN):
            # One kill in five falls into the start-up, and the others among the steps and the saving.
            saved = set(folder.glob("checkpoints/epoch*"))
            _wait(job, lambda: len(_members(job, restart)) == 4)  # noqa: B023
            if rng.random() < 0.2:
                time.sleep(rng.uniform(0, unbroken.seconds - training_seconds))
            else:
                _wait(job, lambda: set(folder.glob("checkpoints/epoch*")) - saved)  # noqa: B023
                time.sleep(rng.uniform(0, training_seconds / KILLS_A_RUN))
            if len(members := _members(job, restart)) < 4:
                break
            victim, mark = rng.choice(members), members[0].environ()["RESATTN_JOB"]
            victims[victim.environ()["DMLC_ROLE"]] += 1
            victim.kill()
            killed_at = time.perf_counter()
            _wait(job, lambda: not any(member.is_running() for member in members))
            endings.append(time.perf_counter() - killed_at)
        finish(job)
        runs += 1
        if _bits(folder) != _bits(whole):
            sys.exit(f"run {runs} ended on other bits")
        if left := _leftovers(mark):
            sys.exit(f"run {runs} left {left}")
    print(f"{victims.total()} kills ({dict(victims)}) in {runs} runs: the same bits each time, and nothing left.")
    show("seconds from a kill until the job's last process had gone", endings)


def _members(job: Any, restart: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        family = psutil.Process(job.pid).children(recursive=True)
        return sorted(
            (each for each in family if each.environ().get("RESATTN_RESTART") == str(restart)),
            key=lambda each: each.pid,
        )
    return []


def _wait(job: Any, condition: Any) -> None:
    deadline = time.monotonic() + 120
    while not condition() and not os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if time.monotonic() > deadline:
            job.kill()
            sys.exit("the job hangs")
        time.sleep(0.03)


def _bits(folder: Path) -> list[Any]:
    arrays = [array.tobytes() for path in sorted(folder.glob("last/*.npz")) for array in np.load(path).values()]
    scores = [
        {key: value for key, value in record.items() if key.startswith(("train_", "val_", "lr"))}
        for record in history(folder)
    ]
    epochs = [
        line.partition("speed")[0]
        for line in (folder / "last/log.txt").read_text().splitlines()
        if line.startswith("[Epoch")
    ]
    return [arrays, scores, epochs, *((folder / link / "net.params").read_bytes() for link in ("last", "best"))]


def _leftovers(job: str) -> list[Any]:
    processes = [
        each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("RESATTN_JOB") == job
    ]
    return [*processes, *Path("/tmp").glob(f"resattn-{job}*"), *Path("/dev/shm").glob(f"*{job}")]
