"""CIFAR-10 from scratch: cifar10-fast against airbench at the same CPU time and precision, on a seed a round."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import RESATTN, Bench, history, not_run, show
from benchmarks.pytorch import FasterTorchMode, processor_has, torch_peer
from resattn.data.dataset import open_dataset
from resattn.data.images import open_image

FIRST_SEED = 301  # the recipes were chosen on seeds 0 and 1, and on a split of the training images
_AIRBENCH_BATCH = 2000


def run(bench: Bench) -> None:
    against_airbench(bench, "cifar10-fast", widths=(32, 128, 128))
    not_run("cifar10-94", "it takes hours; ask for the benchmark `accurate`")


def against_airbench(bench: Bench, recipe: str, widths: tuple[int, ...]) -> None:
    """Airbench trains for the time of our whole command. Its compiling, loading and scoring come on top."""
    if not Path(f"{bench.data}_train.idx").exists():
        not_run(recipe, f"it needs CIFAR-10; pack it with `resattn im2rec {bench.data} cifar10`")
        return
    bfloat16 = int(processor_has("avx512_bf16"))
    airbench = torch_peer("airbench", _as_arrays(bench), "--widths", *widths, "--bfloat16", bfloat16)
    torch = FasterTorchMode(partial(bench.throughput, *airbench, batch=_AIRBENCH_BATCH, first=1, last=3))
    torch()
    rounds = []
    for seed in range(FIRST_SEED, FIRST_SEED + bench.rounds):
        folder = Path("runs", f"{recipe}-{time.time_ns()}").absolute()  # kept, for `resattn curves` and `masks`
        flags = ["--config", recipe, "--data", bench.data, "--bfloat16", bfloat16, "--seed", seed, "--save-dir", folder]
        seconds = bench.run(*RESATTN, "train", *flags).cpu_seconds
        theirs = bench.run(*airbench, "--seconds", seconds, "--seed", seed, "--compile", torch.compiled).answer
        rounds.append([seconds, history(folder)[-1]["val_accuracy"], theirs["accuracy"], theirs["epochs"]])
        print(f"seed {seed}: {rounds[-1][1]:.2%} against {theirs['accuracy']:.2%} in {seconds:.0f} s", flush=True)
    spent, our_accuracy, their_accuracy, epochs = np.transpose(rounds)
    show(f"{recipe} in {'bfloat16' if bfloat16 else 'float32'}, last accuracy in %", 100 * our_accuracy)
    show("  CPU-seconds", spent, 0)
    show(f"  airbench of widths {widths} on {torch}", 100 * their_accuracy)
    show("    its epochs in that time", epochs, 1)
    show("  our lead in points", 100 * (our_accuracy - their_accuracy))


def _as_arrays(bench: Bench) -> Path:
    dataset, arrays = open_dataset(bench.data), {}
    for name in "train", "test":
        split = dataset.split(name)
        arrays[name] = np.stack([np.asarray(open_image(split.image(at))) for at in range(len(split))])
        arrays[f"{name}_labels"] = split.labels
    np.savez(path := bench.folder / "cifar10.npz", **arrays)
    return path
