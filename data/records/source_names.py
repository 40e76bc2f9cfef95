"""Which source file each image of a `.rec` came from, as far as a file beside it says so."""

import codecs
import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np


def read_origins(path: Path, keys: np.ndarray, labels: np.ndarray) -> list[str]:
    """A name for each image, or none at all: a list that does not fit the records is ignored."""
    with suppress(OSError, ValueError):
        names = json.loads(b"[" + b",".join(_lines(path.with_suffix(".names"))) + b"]")
        if len(names) == len(keys) and all(isinstance(name, str) for name in names):
            return list(names)
    with suppress(OSError, ValueError, KeyError):
        # MXNet's list has a key, labels and a path. Packing skips the files that it cannot read, so go by key.
        rows = {int(row[0]): row for line in _lines(path.with_suffix(".lst")) if len(row := line.split(b"\t")) > 2}
        listed = [rows[key] for key in keys.tolist()]
        if np.array_equal(np.array([float(row[1]) for row in listed], np.float32), labels):
            return [os.fsdecode(row[-1]) for row in listed]
    return []


def _lines(path: Path) -> list[bytes]:
    return list(filter(None, map(bytes.strip, path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines())))
