"""`clutter`: one digit among scraps of others. Its box is known, so one can test where a net looks."""

import numpy as np
from PIL import Image

from resattn.data.sources.table import Box, Row, Table
from resattn.data.splits.drawing import hold_out_by_position

SIDE, DIGIT, SCRAP = 48, 16, 8  # in pixels
SCRAPS = 12  # so many that the place with the most ink is hardly a better guess than any other
COUNTS = {"train": 10_000, "test": 2_000}
_MARGIN = 2  # a digit's outer columns are nearly blank, so no scrap is cut from them


def make_clutter(digits: np.ndarray, labels: np.ndarray, seed: int) -> Table:
    """A fifth of the digits serve the test split alone, whole and as scraps. The images of one digit are a group."""
    enlarged = (Image.fromarray(each).resize((DIGIT, DIGIT), Image.Resampling.BILINEAR) for each in digits)
    large = np.stack(list(map(np.asarray, enlarged)))
    held = hold_out_by_position(labels, 0.2, seed)
    random = np.random.default_rng(seed)
    rows = []
    for split, own in ("train", np.flatnonzero(~held)), ("test", np.flatnonzero(held)):
        for number in np.resize(random.permutation(own), COUNTS[split]):
            others = random.choice(own[own != number], SCRAPS)
            image, box = _scatter(large[number], large[others], random)
            rows.append(Row(image, (str(labels[number]),), split, str(number), box=box))
    return Table("clutter", rows)


def _scatter(digit: np.ndarray, others: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Box]:
    """A scrap of each of the others. They may overlap each other, but not the digit's box."""
    image = np.zeros((SIDE, SIDE), np.uint8)
    top, left = random.integers(0, SIDE - DIGIT + 1, 2).tolist()
    image[top : top + DIGIT, left : left + DIGIT] = digit
    is_clear = np.ones((SIDE - SCRAP + 1,) * 2, bool)
    is_clear[max(top - SCRAP + 1, 0) : top + DIGIT, max(left - SCRAP + 1, 0) : left + DIGIT] = False
    places = random.choice(np.argwhere(is_clear), len(others))
    cuts = random.integers((0, _MARGIN), (DIGIT - SCRAP, DIGIT - SCRAP - _MARGIN), places.shape, endpoint=True)
    for other, (row, column), (down, across) in zip(others, places.tolist(), cuts.tolist(), strict=True):
        patch = image[row : row + SCRAP, column : column + SCRAP]
        np.maximum(patch, other[down : down + SCRAP, across : across + SCRAP], out=patch)
    return image, Box(*(edge / SIDE for edge in (left, top, left + DIGIT, top + DIGIT)))
