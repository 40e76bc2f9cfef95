"""What `fast` and `accurate` share: a shipped recipe on all of CIFAR-10, with a fresh seed in each round."""

import re
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import RESATTN, Bench, history, not_run, show
from benchmarks.pytorch import processor_has

FIRST_SEED = 301  # the recipes were chosen on seeds 0 and 1, and on a split of the training images
BFLOAT16 = int(processor_has("avx512_bf16"))


def has_data(bench: Bench, title: str) -> bool:
    if not (exists := Path(f"{bench.data}_train.idx").exists()):
        not_run(title, f"it needs CIFAR-10; pack it with `resattn im2rec {bench.data} cifar10`")
    return exists


def run_recipe(bench: Bench, recipe: str) -> np.ndarray:
    """Print its accuracies, and return the CPU-seconds of each whole command."""
    rounds = []
    for seed in range(FIRST_SEED, FIRST_SEED + bench.rounds):
        folder = Path("runs", f"{recipe}-{time.time_ns()}").absolute()  # kept, for `resattn curves` and `masks`
        flags = ["--config", recipe, "--data", bench.data, "--bfloat16", BFLOAT16, "--seed", seed, "--tta", 1]
        finished = bench.run(*RESATTN, "train", *flags, "--save-dir", folder)
        (with_tta,) = re.findall(r"with test-time augmentation: (\d\.\d+)", finished.output)
        rounds.append([finished.cpu_seconds, history(folder)[-1]["val_accuracy"], float(with_tta)])
        print(f"seed {seed}: {rounds[-1][2]:.2%} in {finished.cpu_seconds:.0f} s", flush=True)
    seconds, plain, mirrored = np.transpose(rounds)
    show(f"{recipe} in {'bfloat16' if BFLOAT16 else 'float32'}, last accuracy in %", 100 * plain)
    show("  with test-time augmentation", 100 * mirrored)
    show("  CPU-seconds", seconds, 0)
    return seconds
