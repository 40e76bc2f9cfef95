"""Recognise CIFAR records whose red and blue are swapped, as the 2019 converter stored them."""

from contextlib import suppress

import numpy as np

from resattn.base.errors import DataError
from resattn.data.images import as_viewed, open_image
from resattn.data.split import Split

# The RGB means of CIFAR-10's and CIFAR-100's training images. Red leads blue by 11 and by 17.
_CIFAR_MEANS = np.array([[125.3, 123.0, 113.9], [129.3, 124.1, 112.4]])
_SAMPLE = 1000  # images, whose mean is then good to about one level
_TOLERANCE = 5


def detect_bgr(split: Split) -> bool | None:
    """Whether the images are stored as BGR. None unless they look like CIFAR's."""
    if len(split) < _SAMPLE:
        return None
    means = []
    for position in split.spread(_SAMPLE):
        with suppress(DataError):
            if (image := open_image(split.image(position))).size != (32, 32):
                return None
            means.append(np.asarray(as_viewed(image)).mean(axis=(0, 1)))
    if not means:
        return None
    mean = np.mean(means, axis=0)
    for is_bgr, rgb in (False, mean), (True, mean[::-1]):
        if np.any(np.abs(rgb - _CIFAR_MEANS).max(axis=1) < _TOLERANCE):
            return is_bgr
    return None
