"""The file for `--validate-on FILE`: the fingerprint of `train`, and the held-out images' positions in it."""

from pathlib import Path

import numpy as np

from resattn.base.errors import DataError
from resattn.data.split import Split


def held_out_file(train: Split, positions: np.ndarray) -> bytes:
    return "".join(f"{line}\n" for line in [train.fingerprint(), *positions.tolist()]).encode()


def read_held_out(path: Path, train: Split) -> np.ndarray:
    if not path.is_file():
        raise DataError(f"{path}: no such file; --validate-on takes auto, test, train or a held-out.txt of `fit`")
    words = path.read_bytes().split()
    is_whole = len(words) > 1 and all(word.isdigit() and int(word) < len(train) for word in words[1:])
    if not is_whole or words[0] != train.fingerprint().encode():
        raise DataError(f"{path}: it does not list images of these records; give --validate-on auto")
    return np.unique(np.array(words[1:], int))
