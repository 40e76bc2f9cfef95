"""Data sets known by name: `digits`, `clutter`, `cifar10` and `cifar100`."""

from pathlib import Path

import numpy as np

from resattn.data.sources.archives import Archives
from resattn.data.sources.cifar import read_cifar
from resattn.data.sources.clutter import make_clutter
from resattn.data.sources.download import ARCHIVES, download
from resattn.data.sources.table import Row, Table
from resattn.data.sources.tree import File
from resattn.data.splits.drawing import hold_out_by_position

NAMES = ("digits", "clutter", *ARCHIVES)


def read_named(name: str, downloads: Path, archives: Archives, seed: int = 0) -> Table:
    if name == "digits":
        images, labels = _digits()
        splits = np.where(hold_out_by_position(labels, 0.2, seed=0), "test", "train").tolist()  # whatever the seed
        cells = [(str(label),) for label in labels]
        return Table(name, list(map(Row, images, cells, splits)))
    if name == "clutter":
        return make_clutter(*_digits(), seed)
    path = download(ARCHIVES[name], downloads)
    table = read_cifar(archives.open_folder(File(str(path))))
    assert table, "the checksum vouches for the layout"
    return table


def _digits() -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn's 1,797 images of 8 x 8, and their labels."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return np.round(digits.images * 255 / 16).astype(np.uint8), digits.target
