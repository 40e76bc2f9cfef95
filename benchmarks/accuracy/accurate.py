"""CIFAR-10 from scratch: cifar10-94 against airbench at its published widths, as in `fast`. It takes hours."""

from benchmarks.accuracy.fast import against_airbench
from benchmarks.harness import Bench


def run(bench: Bench) -> None:
    against_airbench(bench, "cifar10-94", widths=(64, 256, 256))
