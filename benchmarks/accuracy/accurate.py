"""The time to 94% on CIFAR-10 with test-time augmentation: cifar10-94 against airbench's published recipe.

Ours is the whole command. Airbench's time leaves out its compiling and loading. It runs once, on the first seed.
"""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.accuracy.cifar10 import BFLOAT16, FIRST_SEED, has_data, run_recipe
from benchmarks.harness import Bench, show
from benchmarks.pytorch import FasterTorchMode, torch_peer
from resattn.data.dataset import open_dataset
from resattn.data.images import open_image

_AIRBENCH_BATCH = 2000


def run(bench: Bench) -> None:
    if has_data(bench, "cifar10-94"):
        theirs = run_airbench(bench)
        show("  airbench's time over that", theirs / run_recipe(bench, "cifar10-94"))


def run_airbench(bench: Bench) -> float:
    """Print its accuracies, and return its CPU-seconds."""
    airbench = torch_peer("airbench", _as_arrays(bench), "--bfloat16", BFLOAT16, "--seed", FIRST_SEED)
    torch = FasterTorchMode(partial(bench.throughput, *airbench, batch=_AIRBENCH_BATCH, first=1, last=3))
    torch()
    found = bench.run(*airbench, "--compile", torch.compiled).answer
    show(f"airbench on {torch}, last accuracy in %", [100 * found["accuracy"]])
    show("  with test-time augmentation", [100 * found["accuracy_with_tta"]])
    show("  CPU-seconds", [found["cpu_seconds"]], 0)
    return float(found["cpu_seconds"])


def _as_arrays(bench: Bench) -> Path:
    dataset, arrays = open_dataset(bench.data), {}
    for name in "train", "test":
        split = dataset.split(name)
        arrays[name] = np.stack([np.asarray(open_image(split.image(at))) for at in range(len(split))])
        arrays[f"{name}_labels"] = split.labels
    np.savez(path := bench.folder / "cifar10.npz", **arrays)
    return path
