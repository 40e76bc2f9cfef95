"""Perceptual hashes, which are nearly the same for a resized or re-encoded copy of an image.

A net's features would not do, since blurring changes them. Checkpoints store these hashes, so they must never change.
"""

import hashlib
from collections.abc import Callable
from functools import cache

import numpy as np
from PIL import Image

from resattn.base.errors import DataError
from resattn.data.conversion import looks_different_in_dali
from resattn.data.images import as_viewed, is_turned, open_image
from resattn.data.scan import scan_images
from resattn.data.split import Split

HASH_LENGTH = 34
_SIDE = 32
STEPS_PER_LEVEL = 64  # a hash's resolution: this many units make one grey level
ROW_LENGTH = HASH_LENGTH + 1
# Each number's colour, and its frequencies down and across: the three means, then 27 of luma and two of each chroma.
_TERMS = [(colour, 0, 0) for colour in range(3)] + [
    (colour, row, total - row)
    for colour, highest in enumerate((6, 1, 1))
    for total in range(1, highest + 1)
    for row in range(total + 1)
]
MIRROR_SIGNS = np.array([(-1) ** across for _, _, across in _TERMS], np.int16)  # a hash times these is its mirror's


def perceptual_hash(encoded: bytes) -> np.ndarray:
    """The lowest DCT frequencies of a thumbnail, as int16. A file that Pillow cannot decode matches only itself."""
    try:
        return hash_of_file(open_image(encoded))
    except DataError:
        return hash_of_undecodable(encoded)


def hash_of_file(image: Image.Image) -> np.ndarray:
    draft = None if is_turned(image) else image.draft(None, (_SIDE, _SIDE))  # a JPEG decodes faster at 1/8
    return hash_of_pixels(as_viewed(image), draft[1] if draft else None)


def hash_of_undecodable(encoded: bytes) -> np.ndarray:
    return np.frombuffer(hashlib.shake_128(encoded).digest(2 * HASH_LENGTH), np.int16)


def hash_of_pixels(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    thumbnail = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, box)
    # Sums of whole numbers are exact in float64, so every processor gives the same hash.
    return np.rint(_basis() @ np.asarray(thumbnail, np.float64).ravel() / 2**16).astype(np.int16)


def hashes_of(split: Split) -> np.ndarray:
    """[images, HASH_LENGTH]"""
    return hash_rows(split)[:, :HASH_LENGTH] if split.hashes is None else split.hashes


def hash_rows(split: Split, on_progress: Callable[[], None] = lambda: None) -> np.ndarray:
    """[images, ROW_LENGTH]: each image's hash, and then whether it looks different in DALI."""
    return scan_images(split, "hashes", _row, ROW_LENGTH, on_progress)


def with_hash_rows(split: Split, rows: np.ndarray) -> Split:
    return split.with_hashes(rows[:, :HASH_LENGTH], looks_different=rows[:, HASH_LENGTH] != 0)


def _row(encoded: bytes) -> np.ndarray:
    try:
        image = open_image(encoded)
        looks_different = looks_different_in_dali(image)
        return np.append(hash_of_file(image), looks_different)
    except DataError:
        return np.append(hash_of_undecodable(encoded), False)


def unique_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of each distinct hash, and the number of each image's among those."""
    rows = np.ascontiguousarray(hashes).view(f"V{2 * HASH_LENGTH}").ravel()
    _, firsts, numbers = np.unique(rows, return_index=True, return_inverse=True)
    return firsts, numbers


@cache
def _basis() -> np.ndarray:
    """[HASH_LENGTH, pixels * 3], scaled so that distances between hashes are root mean squares in grey levels."""
    colours = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])  # JPEG's YCbCr
    waves = np.cos(np.pi * np.outer(np.arange(7), np.arange(_SIDE) + 0.5) / _SIDE)
    waves[1:] *= np.sqrt(2)
    basis = [np.einsum("y,x,c->yxc", waves[y], waves[x], colours[colour]).ravel() for colour, y, x in _TERMS]
    return np.rint(np.array(basis) * (STEPS_PER_LEVEL << 16) / _SIDE**2)
