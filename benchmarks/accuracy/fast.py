"""The accuracy and CPU time of cifar10-fast."""

from benchmarks.accuracy.cifar10 import has_data, run_recipe
from benchmarks.harness import Bench


def run(bench: Bench) -> None:
    if has_data(bench, "cifar10-fast"):
        run_recipe(bench, "cifar10-fast")
