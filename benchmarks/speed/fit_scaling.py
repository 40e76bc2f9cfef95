"""How the CPU time of `fit` grows with ten times the classes, and that of `audit` with ten times the images."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import CORES, RESATTN, Bench, show
from resattn.data.packing.pack import pack
from resattn.data.sources.table import Row, Table
from resattn.data.targets.classes import ClassForm
from resattn.net.weights.pretrained import read_pretrained

# The backbone is fixed, or a larger set would get a cheaper one.
_MODEL = "--model", "mobilenetv3_large_100"
_NOISE = 1.2  # beside a class's pattern, so that the probe gets some images wrong


def run(bench: Bench) -> None:
    read_pretrained(_MODEL[1], "auto")  # so that no contender downloads it
    fits = {f"{classes:,} classes of 10 images": _patterns(bench, classes, 10) for classes in (100, 1000)}
    _compare(bench, fits, "fit", "--save-dir", "{output}")
    audits = {f"{10 * each:,} images": _patterns(bench, 10, each) for each in (2000, 20_000)}
    _compare(bench, audits, "audit", "--input-size", "32", "--csv", "{output}.csv", "-o", "{output}.png")


def _compare(bench: Bench, sets: dict[str, Path], verb: str, *flags: str) -> None:
    def cpu_seconds(prefix: Path) -> float:
        output = bench.new_run()
        command = *RESATTN, verb, prefix, *_MODEL, *(flag.format(output=output) for flag in flags)
        return bench.run(*bench.empty_caches(), *command).cpu_seconds

    found = bench.interleaved({title: partial(cpu_seconds, prefix) for title, prefix in sets.items()})
    for title, seconds in found.items():
        show(f"{verb} on {title}, CPU-seconds", seconds, 0)
    small, large = found.values()
    show("  the larger set's over the smaller one's", large / small, 1)


def _patterns(bench: Bench, classes: int, each: int) -> Path:
    """The prefix of a packed set. Each image is its class's random pattern of 6 x 6 colours, plus noise, enlarged."""
    random, prefix = np.random.default_rng(0), bench.folder / f"patterns{classes}x{each}"
    rows = []
    for label, pattern in enumerate(random.normal(size=(classes, 6, 6, 3))):
        for colours in 128 + 40 * (pattern + _NOISE * random.normal(size=(each, *pattern.shape))):
            image = Image.fromarray(colours.clip(0, 255).astype(np.uint8)).resize((32, 32))
            rows.append(Row(np.asarray(image), (f"class {label}",), "train"))
    pack(prefix, Table("patterns", rows), ClassForm(), num_thread=len(CORES), report=lambda *_: None)
    return prefix
