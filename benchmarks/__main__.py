"""python -m benchmarks [NAME ...] [--rounds N] [--data PREFIX]"""

import argparse
import importlib
import platform
import re
import tempfile
from pathlib import Path

from benchmarks.harness import Bench
from resattn.launch import environment

# These need no data set.
USUAL = ("trainer", "predicting", "reading", "exchange", "scaling", "startup", "commands")
# Each benchmark is a module with a function `run`, by its name.
MODULES = {
    path.stem: f"benchmarks.{folder}.{path.stem}"
    for folder in ("speed", "accuracy")
    for path in sorted(Path(__file__).with_name(folder).glob("*.py"))
    if "\ndef run(bench" in path.read_text()
}


def main() -> None:
    others = ", ".join(name for name in MODULES if name not in USUAL)
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Usual: {', '.join(USUAL)}. Others: {others}.")
    parser.add_argument("names", nargs="*", default=USUAL, metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3, help="times that each contender runs, in turn")
    parser.add_argument(
        "--data", type=Path, default=Path("data/cifar10"), help="real CIFAR-10, where accuracy is measured"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODULES):
        parser.error(f"no benchmark is called {unknown.pop()}")
    environment.prepare()
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{processor[0]}, {len(processor)} cores, Python {platform.python_version()}. Medians (lowest to highest).")
    for name in args.names:
        module = importlib.import_module(MODULES[name])
        print(f"\n== {name}: {str(module.__doc__).splitlines()[0]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            module.run(Bench(Path(scratch), args.rounds, args.data.absolute()))


if __name__ == "__main__":
    main()
