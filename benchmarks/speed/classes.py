"""The peak memory of evaluating and reporting on 10,000 classes and 20,000 images."""

import numpy as np

from benchmarks.harness import RESATTN, Bench, show
from resattn.data.packing.pack import pack
from resattn.data.sources.table import Row, Table
from resattn.data.targets.classes import ClassForm

_CLASSES = 10_000
_TRAINING = "--model attention_mini --width 0.125 --steps 1 --warmup-epochs 0 -b 256 --tensorboard 0"
_QUIETLY = ["sh", "-c", 'exec "$@" > /dev/null', "sh"]  # the whole confusion matrix is 300 MB of JSON


def run(bench: Bench) -> None:
    pool, prefix = np.random.default_rng(0).integers(0, 256, (997, 16, 16, 3), np.uint8), bench.folder / "classes"
    sizes = {"train": _CLASSES, "test": 2 * _CLASSES}
    rows = [Row(pool[n % 997], (f"class {n % _CLASSES}",), split) for split in sizes for n in range(sizes[split])]
    pack(prefix, Table("classes", rows), ClassForm(), num_thread=1, report=lambda *_: None)
    bench.run(*RESATTN, "train", "--data", prefix, *_TRAINING.split(), "--save-dir", folder := bench.new_run())
    for verb, *flags in ["evaluate"], ["evaluate", "--json"], ["report"]:
        finished = bench.run(*_QUIETLY, *RESATTN, verb, folder, *flags)
        show(f"{' '.join([verb, *flags])}: peak in MB", [finished.peak_megabytes], 0)
        show("  CPU seconds", [finished.cpu_seconds], 0)
