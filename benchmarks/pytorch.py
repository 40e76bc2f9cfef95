"""PyTorch as its best user runs it. The peers have a venv of their own, since GluonCV cannot be imported beside it."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import ON_GPU, ROOT, Throughput, not_run, show

_REQUIREMENTS = ("torch==2.14.1", "torchvision==0.29.1", "timm", "scikit-learn", "onnxruntime", "openvino")
_TUNING = (
    # With glibc's defaults, much of a step goes to page faults.
    "MALLOC_MMAP_THRESHOLD_=4000000000",
    "MALLOC_TRIM_THRESHOLD_=4000000000",
    "GLIBC_TUNABLES=glibc.malloc.hugetlb=1",
    "TORCHINDUCTOR_FREEZING=1",  # for predicting: folds BatchNorm, and lays out the weights once
    "TORCHINDUCTOR_COMPILE_THREADS=1",  # no pool of processes that would outlive a timing
    "CI=true",  # turns OpenVINO's telemetry off
)
_CLEARLY_SLOWER = 0.9


def torch_python() -> Path:
    """The venv's interpreter. The first call installs it."""
    venv = ROOT / ".venv-timm"
    marker, wanted = venv / "installed", " ".join(_REQUIREMENTS)
    if not marker.exists() or marker.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", *_REQUIREMENTS], check=True)
        marker.write_text(wanted)
    return venv / "bin/python"


def peer_in_venv(name: str, *arguments: Any) -> list[Any]:
    exported = f"PYTHONPATH={ROOT / 'resattn/inference/export/pytorch'}"  # the peers use our model.py and train.py
    return ["env", *_TUNING, exported, torch_python(), ROOT / f"benchmarks/programs/{name}.py", *arguments]


def torch_peer(name: str, *arguments: Any) -> list[Any]:
    return peer_in_venv(f"torch_{name}", *arguments)


class FasterTorchMode:
    """Times PyTorch eager and compiled. A mode that was clearly the slower is left out of the later rounds."""

    def __init__(self, measure: Callable[..., Throughput]) -> None:
        self._measure, self._modes, self._least_memory = measure, [0, 1], np.inf
        self.compiled = 0

    def __call__(self) -> Throughput:
        """The faster mode's speed, with the smaller mode's memory."""
        results = {mode: self._measure("--compile", mode) for mode in self._modes}
        self.compiled = max(results, key=lambda mode: results[mode].speed)
        self._modes = [mode for mode in results if results[mode].speed > _CLEARLY_SLOWER * results[self.compiled].speed]
        self._least_memory = min(self._least_memory, *(throughput.peak_megabytes for throughput in results.values()))
        return results[self.compiled]._replace(peak_megabytes=self._least_memory)

    def __str__(self) -> str:
        return f"PyTorch, {'compiled' if self.compiled else 'eager'}"


def processor_has(feature: str) -> bool:
    return not ON_GPU and feature in Path("/proc/cpuinfo").read_text().split()


def precisions(work: str) -> Iterator[tuple[str, int]]:
    """Each row's title and `--bfloat16`, where it can run here."""
    yield f"{work}, float32", 0
    if processor_has("avx512_bf16"):
        yield f"{work}, bfloat16", 1
    else:
        not_run(f"{work}, bfloat16", "it needs a CPU with avx512_bf16")


def compare(ours: np.ndarray, name: object, theirs: np.ndarray) -> None:
    """Each has a `Throughput` for each round."""
    (speed, _, peak), (their_speed, _, their_peak) = ours.T, theirs.T
    show(f"  speed over {name} ({np.median(their_speed):.1f})", speed / their_speed)
    show(f"    peak memory over that ({np.median(their_peak):,.0f} MB)", peak / their_peak)
