"""Whether `fit`'s closing interval covers its score on new images, and how long grouping takes on large sets.

The folder named by RELATED_SETS has a folder for each set, with class folders in `given` and, of other scenes, `fresh`.
"""

import io
import os
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np

import resattn
from benchmarks.harness import Bench, not_run, show
from resattn.data.splits.hashes import HASH_LENGTH
from resattn.data.splits.related import Images

_FEATURES, _FRAMES, _CLASSES = 768, 5, 10


def run(bench: Bench) -> None:
    found = bench.interleaved({f"{count:,}": partial(_seconds_to_group, count) for count in (20_000, 200_000)})
    for count, seconds in found.items():
        show(f"grouping {count} images in bursts of {_FRAMES}, CPU-seconds", seconds, 1)
    small, large = found.values()
    show("  the larger set's over the smaller one's", large / small, 1)
    if not (folder := os.environ.get("RELATED_SETS")):
        not_run("fit on sets of related images", "name their folder in RELATED_SETS")
        return
    for given in sorted(Path(folder).glob("*/given")):
        with redirect_stdout(io.StringIO()):
            fitted = resattn.fit(given, head="linear", save_dir=bench.new_run(), log_dir=bench.folder)
        fresh = resattn.load(fitted).evaluate(given.with_name("fresh"))
        unknown = "no threshold" if fresh.unknown is None else f"{fresh.unknown.mean():.1%} unknown"
        print(f"{given.parent.name}: {fitted.score}; on new images {fresh.score.value:.4f}, {unknown}", flush=True)


def _seconds_to_group(count: int) -> float:
    random, scenes = np.random.default_rng(0), np.arange(count) // _FRAMES

    def bursts(width: int) -> np.ndarray:
        centres = random.standard_normal((count // _FRAMES, width), np.float32)
        return centres[scenes] + 0.4 * random.standard_normal((count, width), np.float32)

    hashes = (500 * bursts(HASH_LENGTH)).astype(np.int16)
    images = Images(hashes, scenes % _CLASSES, np.zeros(count, int), bursts(_FEATURES))
    start = time.process_time()
    assert images.groups.max() < 2 * count / _FRAMES
    return time.process_time() - start
