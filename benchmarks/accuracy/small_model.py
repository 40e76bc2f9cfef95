"""From photos to a small int8 model, by distillation. --data is a folder with class folders in train and in val."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from benchmarks.harness import RESATTN, Bench, show

_STUDENT = ("--model", "mobilenetv3_large_100")
_FEW = 5  # labelled images of each class


def run(bench: Bench) -> None:
    if not (bench.data / "val").is_dir():
        sys.exit(f"{bench.data}: give --data a folder that has class folders in train and in val")
    # The features are not cached at first. The operators are compiled, as after `make setup`.
    caches = ["env", f"XDG_CACHE_HOME={bench.folder}/cache", f"HF_HUB_CACHE={constants.HF_HUB_CACHE}"]
    bench.run(*caches, sys.executable, "-m", "resattn.net.fused.build")

    def step(title: str, *command: Any) -> None:
        finished = bench.run(*caches, *RESATTN, *command)
        # A fit prints its held-out score, and an export its score after quantising.
        accuracy = re.search(r"(?m)^(?:Score on|int8 ).*accuracy ([\d.]+)", finished.output)
        assert accuracy, finished.output
        show(f"{title}: accuracy in %", [100 * float(accuracy[1])], 1)
        show("  CPU-seconds", [finished.cpu_seconds], 0)

    step("All labels, teacher", "fit", bench.data, "--save-dir", "teacher")
    step("All labels, taught student", "fit", bench.data, *_STUDENT, "--teacher", "teacher", "--save-dir", "student")
    step("  as int8", "export", "student", "-o", "small.onnx", "--preprocess", 1, "--int8")
    show("  megabytes", [(bench.folder / "small.onnx").stat().st_size / 1e6])
    step("All labels, student alone", "fit", bench.data, *_STUDENT)

    few, title = _with_few_labels(bench.data, bench.folder / "few"), f"{_FEW} labels a class"
    step(f"{title}, teacher", "fit", few, "--save-dir", "few-teacher")
    step(f"{title}, student alone", "fit", few, *_STUDENT)
    teaching = "--teacher", "few-teacher", "--unlabelled", bench.data / "train"
    step(f"{title}, student taught on all images", "fit", few, *_STUDENT, *teaching)


def _with_few_labels(source: Path, folder: Path) -> Path:
    shutil.copytree(source / "val", folder / "val")
    for images in filter(Path.is_dir, (source / "train").iterdir()):
        (target := folder / "train" / images.name).mkdir(parents=True)
        for path in sorted(images.iterdir())[:_FEW]:
            shutil.copy(path, target)
    return folder
