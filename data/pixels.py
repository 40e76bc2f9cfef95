"""Pixels of more than eight bits, and the one rule by which a set's values become 0 to 255."""

import sys

import numpy as np
from PIL import Image, ImageFile

from resattn.base.errors import DataError

Range = tuple[float, float]  # the values that become black and white
SIXTEEN_BITS = (0.0, 65535.0)


def range_for(low: float, high: float) -> Range:
    """For values found between these two: 0 to 1 or to a whole number of bits, unless that loses most contrast."""
    white = 1 if high <= 1 else 2 ** int(np.ceil(high)).bit_length() - 1
    is_natural = low >= 0 and high - low >= white / 4
    return (0.0, float(white)) if is_natural or low == high else (low, high)


def extremes(values: np.ndarray) -> Range | None:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else None


def to_eight_bits(values: np.ndarray, within: Range) -> np.ndarray:
    black, white = within
    scaled = (values.astype(np.float64) - black) * (255 / (white - black)) + 0.5
    return np.clip(np.nan_to_num(scaled), 0, 255).astype(np.uint8)


def is_deep(array: np.ndarray) -> bool:
    return array.dtype not in (np.uint8, np.bool_)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def is_deep_colour(image: Image.Image) -> bool:
    return image.format in ("PNG", "TIFF") and _raw_mode(image).startswith(("RGB;16", "RGBA;16"))


def for_low_bytes(image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it decodes the low one."""
    assert isinstance(image, ImageFile.ImageFile)
    mode = _raw_mode(image)
    is_big = mode.endswith("B") or (mode.endswith("N") and sys.byteorder == "big")
    swapped = mode[:-1] + ("L" if is_big else "B")
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    return image


def from_array(array: np.ndarray, within: Range | None) -> Image.Image:
    """Grey, RGB or RGBA pixels, with the channels last."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise DataError(f"an array of shape {array.shape} is no image; give height x width, or that x 1, 3 or 4")
    if array.dtype.kind not in "buif":
        raise DataError(f"an array of {array.dtype} is no image; give numbers")
    return Image.fromarray(to_eight_bits(array, within or _usual_range(array)) if is_deep(array) else array)


def _raw_mode(image: Image.Image) -> str:
    arguments = image.tile[0].args if isinstance(image, ImageFile.ImageFile) and image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _usual_range(array: np.ndarray) -> Range:
    """For an array that comes to a model of 8-bit images, and so has no rule to follow."""
    low, high = extremes(array) or (0, 0)
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        return SIXTEEN_BITS
    if low < -0.5 or high > 255.5:
        raise DataError(f"the array's values run from {low:g} to {high:g}; scale them to 0 to 255, or 0 to 1")
    # Resampling overshoots a little, so a picture of 0 to 1 may pass 1.
    return (0, 1) if array.dtype.kind == "f" and high < 2 else (0, 255)
