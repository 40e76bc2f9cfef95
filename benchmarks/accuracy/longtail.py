"""Macro F1 on CIFAR-10 cut to a tail of 100 to 1, with and without rebalancing."""

import numpy as np

from benchmarks.harness import RESATTN, Bench, history, show
from resattn.data.dataset import open_dataset
from resattn.data.records.record_writer import RecordWriter, publish

_NET = "--config cifar10-fast --width 0.5 --residual-stages 2"
RECIPE = f"{_NET} --epochs 5 --size-schedule 24,24,24 -b 100 --metrics f1".split()
METHODS = (
    "--sampling uniform",
    "--sampling balanced",
    "--sampling decaying --balance-decay 0.6",
    "--loss-weighting balanced",
)


def run(bench: Bench) -> None:
    dataset, random = open_dataset(bench.data), np.random.default_rng(0)
    training, test = dataset.split("train"), dataset.split("test")
    kept = [np.flatnonzero(training.labels == k)[: round(5000 * 0.01 ** (k / 9))] for k in range(10)]
    for name, split, positions in (
        ("train", training, random.permutation(np.concatenate(kept))),
        ("test", test, range(len(test))),
    ):
        writer = RecordWriter(bench.folder / f"tail_{name}.rec")
        for key, position in enumerate(positions):
            writer.write(key, [split.labels[position]], split.image(position))
        publish([writer])
    print("Images of each class:", *map(len, kept))
    normalisation = ["--mean", "125.3,123.0,113.9", "--std", "63.0,62.1,66.7"]
    for method in METHODS:
        scores = []
        for seed in range(bench.rounds):
            folder = bench.new_run()
            flags = [*method.split(), "--data", "tail", "--seed", seed, "--save-dir", folder]
            bench.run(*RESATTN, "train", *RECIPE, *normalisation, *flags)
            scores.append(history(folder)[-1]["val_f1"])
        show(method, scores, 3)
