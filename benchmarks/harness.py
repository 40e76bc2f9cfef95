"""Running contenders in turn on the same cores, and printing their ratios."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from resattn.base.files import cache_folder
from resattn.data.packing.pack import pack
from resattn.data.sources.table import Row, Table
from resattn.data.targets.classes import ClassForm
from resattn.launch import stack

ROOT = Path(__file__).parent.parent
RESATTN = [sys.executable, "-m", "resattn.tools"]
CORES = sorted(os.sched_getaffinity(0))
ON_GPU = bool(stack.visible_gpus())
# A GPU's step takes milliseconds, so it needs more of them.
STEPS = 200 if ON_GPU else 4


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    cpu_seconds: float
    peak_megabytes: float

    @property
    def answer(self) -> Any:
        """What the program printed last, as JSON."""
        return json.loads(self.output.splitlines()[-1])


class Throughput(NamedTuple):
    speed: float  # images a CPU-second; on a GPU, a second
    wall_speed: float
    peak_megabytes: float


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int
    data: Path

    def start(self, *command: Any, cores: Sequence[int] = CORES[-1:]) -> "subprocess.Popen[str]":
        """With one compute thread in each process. On a GPU, no cores are withheld."""
        env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
        pinned = ["taskset", "-c", ",".join(map(str, CORES if ON_GPU else cores)), *map(str, command)]
        return subprocess.Popen(pinned, cwd=self.folder, env=env, text=True, stdout=subprocess.PIPE)

    def run(self, *command: Any, cores: Sequence[int] = CORES[-1:]) -> Finished:
        peak, began = self.new_run().with_suffix(".peak"), time.perf_counter()
        measured = sys.executable, "-S", ROOT / "benchmarks/programs/peak_memory.py", peak, *command
        output, cpu_seconds = finish(self.start(*measured, cores=cores))
        return Finished(output, time.perf_counter() - began, cpu_seconds, int(peak.read_text()) / 1024)

    def throughput(
        self, *command: Any, batch: int, first: int, last: int, cores: Sequence[int] = CORES[-1:]
    ) -> Throughput:
        """Time a program between its lines `Step N,` from the first to the last, and end it there.

        Even CPU time drifts with what a shared machine's other users do, so the median interval counts.
        """
        readings = []
        with self.start(*command, cores=cores) as process:
            assert process.stdout
            for step in (int(found[1]) for line in process.stdout if (found := re.match(r"Step (\d+),", line))):
                if step >= first:
                    readings.append([step, cpu_clock(process.pid), time.perf_counter()])
                if step == last:
                    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    process.kill()
                    steps, *seconds = np.diff(readings, axis=0).T
                    by_cpu, by_wall = batch / np.median(seconds / steps, axis=1)
                    return Throughput(by_wall if ON_GPU else by_cpu, by_wall, int(peak[0]) / 1024)
        sys.exit(f"{process.args!r} ended before step {last}")

    def noise(self, count: int, side: int = 32) -> Path:
        """The prefix of random images in CIFAR's form, which take as long as real ones."""
        prefix, random = self.folder / f"noise{count}x{side}", np.random.default_rng(0)
        if not prefix.with_suffix(".json").exists():
            pool, sizes = random.integers(0, 256, (64, side, side, 3), np.uint8), {"train": count, "test": 10}
            rows = [Row(pool[n % 64], (str(n % 10),), split) for split, size in sizes.items() for n in range(size)]
            pack(prefix, Table("noise", rows), ClassForm(), num_thread=len(CORES), report=lambda *_: None)
        return prefix

    def photos(self, size: tuple[int, int], count: int) -> Path:
        """Class folders with scikit-learn's two photos, many times."""
        from sklearn.datasets import load_sample_images

        folder = self.folder / f"{count}x{size[0]}"
        if folder.exists():
            return folder
        for label, pixels in enumerate(load_sample_images().images):
            (folder / str(label)).mkdir(parents=True)
            first = folder / str(label) / "0.jpg"
            Image.fromarray(pixels).resize(size).save(first, quality=90)
            for number in range(1, count // 2):
                first.with_stem(str(number)).hardlink_to(first)
        return folder

    def packed_photos(self, count: int) -> Path:
        """The prefix of photos in ImageNet's usual form: JPEGs with a shorter side of 256."""
        prefix, quiet = self.folder / f"photos{count}", lambda *_: None
        pack(prefix, self.photos((341, 256), count), ClassForm(), val=self.photos((341, 256), 2), report=quiet)
        return prefix

    def new_run(self) -> Path:
        return self.folder / f"run{time.time_ns()}"

    def empty_caches(self) -> list[Any]:
        """A command's prefix. No features or hashes are cached, but the weights and operators are, as after set-up."""
        from huggingface_hub import constants

        from resattn.net.fused.build import load_operators

        load_operators()
        (folder := self.new_run() / "resattn").mkdir(parents=True)
        for library in cache_folder().glob("fused-*.so"):
            (folder / library.name).symlink_to(library)
        return ["env", f"XDG_CACHE_HOME={folder.parent}", f"HF_HUB_CACHE={constants.HF_HUB_CACHE}"]

    def interleaved(self, contenders: dict[str, Callable[[], Any]]) -> dict[str, np.ndarray]:
        rounds = [[measure() for measure in contenders.values()] for _ in range(self.rounds)]
        return {name: np.array([each[at] for each in rounds]) for at, name in enumerate(contenders)}


def finish(process: "subprocess.Popen[str]") -> tuple[str, float]:
    """Its output and its CPU-seconds."""
    assert process.stdout
    output = process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"{process.args!r} failed:\n{output}")
    return output, usage.ru_utime + usage.ru_stime


def cpu_clock(pid: int) -> float:
    """A running process's CPU-seconds, from the clock that `clock_getcpuclockid` names. /proc has only hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def peer(name: str, *arguments: Any) -> list[Any]:
    return [sys.executable, "-m", f"benchmarks.programs.{name}", *arguments]


def launched(workers: int = 2) -> list[Any]:
    return [*RESATTN, "launch", "-n", workers, "--servers", 1, "--"]


def history(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def steady_training(bench: Bench, run: Path, workers: int = 1) -> list[Any]:
    """Attention-56 at batch 32 for two short epochs, of which the second is timed."""
    data = bench.noise(32 * STEPS * workers)
    return [*RESATTN, "train", "--data", data, "--epochs", 2, "--lr", 0.001, "--val-period", 0, "--save-dir", run]


def not_run(title: str, reason: str) -> None:
    print(f"{title:66}   not run: {reason}", flush=True)


def show(title: str, values: Sequence[float] | np.ndarray, digits: int = 2) -> None:
    low, middle, high = (f"{value:,.{digits}f}" for value in (min(values), statistics.median(values), max(values)))
    print(f"{title:66}{middle:>10}" + (f"  ({low} to {high})" if len(values) > 1 else ""), flush=True)
