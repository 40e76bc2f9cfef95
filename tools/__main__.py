"""The `resattn` command, and `bpslaunch`: find the verb, run it, and turn what goes wrong into one line."""

import importlib
import sys
from collections.abc import Sequence

from resattn.base.errors import EngineError
from resattn.base.fast_imports import fast_imports
from resattn.base.spelling import suggestion
from resattn.launch.failure import report

VERBS = {
    "fit": "go from a folder of images to a calibrated model",
    "train": "train a net (the same as train_cifar.py)",
    "im2rec": "pack images into records",
    "check": "decode a packed set, and report what would spoil a run",
    "audit": "find wrong labels, copies and outliers",
    "models": "list the nets, with their size, cost and pretrained weights",
    "curves": "draw and compare the curves in logs",
    "compare": "compare runs over their seeds: options, mean, interval and cost",
    "evaluate": "score a trained model",
    "predict": "predict for image files",
    "threshold": "let a trained model flag unknown images",
    "masks": "draw a model's attention masks",
    "explain": "draw where in an image a model found its answer",
    "report": "write a page about a run, with its worst mistakes",
    "export": "write a model for ONNX, timm, PyTorch, safetensors or MXNet",
    "tune": "search for good options, or run a grid of variants and seeds",
    "launch": "run a command on several workers or hosts",
    "doctor": "check this machine and installation",
    "install-byteps": "build and install BytePS",
}
_MODULES = {"launch": "launch_job", "install-byteps": "install_byteps"}


def run(verb: str, argv: Sequence[str]) -> int:
    """Each verb's module imports MXNet only once its arguments are read, so help and refusals are quick."""
    try:
        with fast_imports():
            return importlib.import_module(f"resattn.tools.{_MODULES.get(verb, verb)}").main(list(argv)) or 0
    except BaseException as error:
        return report(error)


def main() -> int:
    verb = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if verb in ("-h", "--help", "help"):
        print("usage: resattn VERB [--help] ...\n", *(f"  {name:16}{text}" for name, text in VERBS.items()), sep="\n")
        return 0
    if verb == "--version":
        from importlib.metadata import version

        print(f"resattn {version('resattn')}")
        return 0
    if verb not in VERBS:
        return report(EngineError(f"{verb} is no verb{suggestion(verb, VERBS) or '; see `resattn --help`'}"))
    sys.argv[0] = f"resattn {verb}"
    return run(verb, sys.argv[2:])


def bpslaunch() -> int:
    return run("bpslaunch", sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
