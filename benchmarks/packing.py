"""Packing photos at a shorter side of 256, against MXNet's im2rec on the same cores."""

import sys
from functools import partial
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import CORES, RESATTN, Bench, show
from launch import stack


def run(bench: Bench) -> None:
    options = ["--resize", 256, "--num-thread", len(CORES)]

    def ours(folder: Path) -> tuple[float, float]:
        finished = bench.run(*RESATTN, "im2rec", "ours", folder, *options, cores=CORES)
        return finished.seconds, finished.peak_megabytes

    def original(command: list[object]) -> float:
        return bench.run(*command, *options, cores=CORES).seconds

    for size, count in ((500, 375), 3000), ((2048, 1536), 400):
        folder = _photos(bench.folder / str(size[0]), size, count)
        theirs = [sys.executable, stack.mxnet_folder() / "tools/im2rec.py", f"list{size[0]}", folder]
        bench.run(*theirs, "--list", "--recursive")
        found = bench.in_turn({"ours": partial(ours, folder), "theirs": partial(original, theirs)})
        show(f"{count} photos of {size[0]} x {size[1]}: ours, photos a second", count / found["ours"][:, 0], 0)
        show("  times MXNet's speed", found["theirs"] / found["ours"][:, 0])
        if count > 1000:
            show(
                "  peak memory over that for a tenth of them",
                found["ours"][:, 1] / ours(_photos(bench.folder / "few", size, count // 10))[1],
            )


def _photos(folder: Path, size: tuple[int, int], count: int) -> Path:
    """scikit-learn's two photos, many times."""
    for label, pixels in enumerate(load_sample_images().images):
        (folder / str(label)).mkdir(parents=True)
        Image.fromarray(pixels).resize(size).save(first := folder / str(label) / "0.jpg", quality=90)
        for number in range(1, count // 2):
            first.with_stem(str(number)).hardlink_to(first)
    return folder
