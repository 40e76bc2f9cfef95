"""Public sets of small defects, from clones of their repositories, as images for `fit` and others to score it on."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

_BOARD_DEFECTS = ("open", "short", "mousebite", "spur", "copper", "pin-hole")


class Example(NamedTuple):
    name: str
    image: Image.Image
    masks: dict[str, Image.Image | None]  # by its class or tags; a flawless part has no mask
    is_new: bool  # kept from `fit`


def tiles(clone: Path, seed: int) -> Iterator[Example]:
    """Up to 22 tiles of each class, of which 30% are new. A tile's exposures follow each other in the numbering."""
    random = np.random.default_rng(seed)
    for folder in sorted(clone.glob("MT_*")):
        groups: list[list[Path]] = []
        last_number, last_exposure = -1000, 9
        for file in sorted(folder.glob("Imgs/*.jpg"), key=lambda file: int(file.stem.rpartition("_")[2])):
            number, exposure = int(file.stem.rpartition("_")[2]), int(file.stem[3])
            if number - last_number > (60 if exposure <= last_exposure else 400):
                groups.append([])
            groups[-1].append(file)
            last_number, last_exposure = number, exposure
        label, drawn = folder.name.removeprefix("MT_").lower(), random.permutation(len(groups))[:22]
        for rank, group in enumerate(drawn):
            for file in groups[group]:
                mask = Image.open(file.with_suffix(".png")).convert("L")
                masks = {label: mask if mask.getbbox() else None}
                yield Example(file.stem, Image.open(file), masks, rank < round(0.3 * len(drawn)))


def ball_screws(clone: Path) -> Iterator[Example]:
    """Up to 16 photos of each place on a spindle, which was photographed as it wore. A third of the places are new."""
    places, random = defaultdict(list), np.random.default_rng(0)
    for file in sorted(clone.glob("data/*.jpg")):
        in_series = re.match(r"01_\d{12}_(\d+_\d+)", file.stem)
        places[in_series[1] if in_series else file.stem].append(file)
    for rank, place in enumerate(random.permutation(sorted(places))):
        for file in (places[place][at] for at in random.permutation(len(places[place]))[:16]):
            image, outlines = Image.open(file), clone / "label" / f"{file.stem}.json"
            mask = Image.new("L", image.size)
            for shape in json.loads(outlines.read_text())["shapes"] if outlines.exists() else []:
                ImageDraw.Draw(mask).polygon(list(map(tuple, shape["points"])), 255)
            yield Example(file.stem, image, {"pitting": mask} if mask.getbbox() else {"intact": None}, rank % 3 == 0)


def commutators(clone: Path) -> Iterator[Example]:
    """KolektorSDD, in YOLO's layout. Its photos are numbered part by part, and the last 17 parts are new."""
    for file in sorted(clone.glob("Datasets/images/*/*.jpg"), key=lambda file: file.stem):
        image, outlines = Image.open(file), clone / "Datasets/labels" / file.parent.name / f"{file.stem}.txt"
        mask = Image.new("L", image.size)
        for line in outlines.read_text().splitlines():
            corners = np.array(line.split()[1:], float).reshape(-1, 2) * image.size
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), 255)
        yield Example(file.stem, image, {"crack": mask} if mask.getbbox() else {"intact": None}, int(file.stem) >= 264)


def circuit_boards(clone: Path) -> Iterator[Example]:
    """A quarter of each image, since a whole one has nearly every kind of defect. The split is the authors'."""
    root, random, side = clone / "PCBData", np.random.default_rng(0), 320
    for listing, count in ("trainval.txt", 500), ("test.txt", 300):
        pairs = [line.split() for line in (root / listing).read_text().splitlines() if line.strip()]
        for file, boxes in (pairs[at] for at in random.permutation(len(pairs))[:count]):
            corner, masks = side * random.integers(0, 2, 2), dict[str, Image.Image | None]()
            for *box, kind in np.loadtxt(root / boxes, int, ndmin=2):
                corners = np.reshape(box, (2, 2)) - corner
                if np.all(corners.mean(axis=0) // side == 0):
                    mask = masks.get(_BOARD_DEFECTS[kind - 1]) or Image.new("L", (side, side))
                    ImageDraw.Draw(mask).rectangle(corners.ravel().tolist(), 255)
                    masks[_BOARD_DEFECTS[kind - 1]] = mask
            image = Image.open(root / file.replace(".jpg", "_test.jpg")).crop((*corner, *(corner + side)))
            yield Example(Path(file).stem, image, masks, listing == "test.txt")


def write_table(examples: list[Example], folder: Path) -> Path:
    folder.mkdir(parents=True)
    for each in examples:
        each.image.save(folder / f"{each.name}.png")
    with (folder / "labels.csv").open("w", newline="") as table:
        rows = ([f"{each.name}.png", "|".join(each.masks)] for each in examples)
        csv.writer(table).writerows([["file", "label"], *rows])
    return folder / "labels.csv"
