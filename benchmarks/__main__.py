"""python -m benchmarks [NAME ...] [--rounds N] [--data PREFIX]"""

import argparse
import importlib
import platform
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import Bench
from resattn.launch import environment

USUAL = (
    "trainer",
    "backbones",
    "predicting",
    "fit_scaling",
    "reading",
    "exchange",
    "scaling",
    "startup",
    "commands",
    "fast",
)
ON_REQUEST = (
    "host",
    "packing",
    "large",
    "classes",
    "compression",
    "link",
    "memory",
    "drill",
    "accurate",
    "longtail",
    "probe",
    "unknown",
    "related",
    "small_model",
    "pointing",
    "small_evidence",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Usual: {', '.join(USUAL)}. Others: {', '.join(ON_REQUEST)}."
    )
    parser.add_argument("names", nargs="*", default=USUAL, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3, help="times that each contender runs, in turn")
    parser.add_argument(
        "--data", type=Path, default=Path("data/cifar10"), help="real CIFAR-10, where accuracy is measured"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - {*USUAL, *ON_REQUEST}:
        parser.error(f"no benchmark is called {unknown.pop()}")
    environment.prepare()
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[0]}, {len(processor)} cores, Python {platform.python_version()}. Medians (lowest to highest).")
    for name in args.names:
        folder = "speed" if find_spec(f"benchmarks.speed.{name}") else "accuracy"
        module = importlib.import_module(f"benchmarks.{folder}.{name}")
        print(f"\n== {name}: {str(module.__doc__).splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            module.run(Bench(Path(scratch), args.rounds, args.data.absolute()))


if __name__ == "__main__":
    main()
