"""Sets whose images show their own numbers."""

import mxnet as mx
import numpy as np
from support import encoded, write_records

from resattn.data.loader import DaliLoader
from resattn.data.pipeline import EvalTransform

LOADER = DaliLoader(EvalTransform((4, 4), (0, 0, 0), (1, 1, 1)), 4, mx.cpu(), threads=1)


def flat(value, format="BMP"):
    """As BMP, all of these have one length."""
    return encoded(np.full((4, 4, 3), value, np.uint8), format)


def write_with_mxnet(stem, items, keys=None):
    writer = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for key, (label, image) in zip(keys or range(len(items)), items, strict=True):
        writer.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, label, key, 0), image))
    writer.close()


def write_numbered(name, values, shift=0):
    """Image n is filled with n, and has the class n + shift, modulo 3."""
    write_records(name, [flat(n) for n in values], [(n + shift) % 3 for n in values])


def seen(batches):
    """Each image's filling and label."""
    return [
        (round(value), label)
        for images, labels in batches
        for value, label in zip(images.asnumpy()[:, 0, 2, 2].tolist(), labels.tolist(), strict=True)
    ]


def numbered(values):
    return [(n, n % 3) for n in values]
