"""Fixtures for the trained runs that several files use. Each is trained once in a test process."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import LEARN, PLAIN, TINY, write_shapes

import resattn
from resattn.tools.__main__ import run

# Label smoothing keeps probabilities from rounding to 1, where they would tie.
KINDS = {"classes": "--epsilon 0.2", "grades": "--loss mse", "tags": "--epsilon 0.2", "numbers": ""}


@pytest.fixture(scope="session")
def new_images(tmp_path_factory):
    """`new` has more images like the shapes, and `stripes` unlike them."""
    folder = tmp_path_factory.mktemp("new_images")
    write_shapes(folder / "new", [70, 70, 70], seed=5)
    (folder / "stripes").mkdir()
    for number in range(10):
        pixels = np.zeros((16, 16, 3), np.uint8)
        pixels[number % 2 :: 2] = 255 - 9 * number
        Image.fromarray(pixels).save(folder / f"stripes/{number}.png")
    return folder


@pytest.fixture
def plain_run(new_images, shapes):
    """Copy a run of some kind of target, which has no threshold yet, to `run`."""

    def copy(kind="classes"):
        if not (new_images / kind).exists():
            places = "--data", packed(kind), "--save-dir", new_images / kind, "--log-dir", new_images
            assert run("train", [*TINY, *PLAIN, *map(str, places), *KINDS[kind].split()]) == 0
        return shutil.copytree(new_images / kind, Path("run"), symlinks=True)

    def packed(kind):
        if kind in ("classes", "grades"):
            return shapes
        files = sorted((shapes.parent / "images").rglob("*.png"))
        cells = ["red", "green", "red|green"] if kind == "tags" else ["1.5", "2.5", "4"]
        rows = [f"{file},{file.parent.parent.name},{cells[int(file.parent.name)]}" for file in files]
        (new_images / f"{kind}.csv").write_text("\n".join(["file,split,label", *rows]))
        task = "multilabel" if kind == "tags" else "regression"
        resattn.pack(new_images / f"{kind}-set", new_images / f"{kind}.csv", task=task, num_thread=1)
        return new_images / f"{kind}-set"

    return copy


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """It has seen other shapes than the tests', so all of those can be held out."""
    folder = tmp_path_factory.mktemp("backbone")
    write_shapes(folder / "images", [36, 36, 36], seed=99)
    assert run("im2rec", [str(folder / "set"), str(folder / "images"), "-j", "1"]) == 0
    places = "--data", folder / "set", "--save-dir", folder / "r", "--log-dir", folder
    assert run("train", [*TINY, *LEARN, *map(str, places)]) == 0
    return folder / "r"


@pytest.fixture(scope="session")
def half_trained(shapes, tmp_path_factory):
    """A half-trained Attention-56 and a regressor."""
    folder = tmp_path_factory.mktemp("runs")
    for name, flags in (
        ("classifier", "--model attention --lr 0.002 --ema 0.5 --metrics f1"),
        ("regressor", "--loss mse --lr 0.002"),
    ):
        where = ["--data", shapes, "--save-dir", folder / "runs" / name, "--log-dir", folder / "logs"]
        assert run("train", [*TINY, *map(str, where), *flags.split()]) == 0
    return folder / "runs"
