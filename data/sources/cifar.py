"""CIFAR-10 and CIFAR-100 in their official layouts: binary or pickled, archive or folder."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.data.sources.table import Row, Table
from resattn.data.sources.tree import File, Folder

_PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class _Layout:
    names_file: str
    train: list[str]
    test: str
    label_bytes: int = 0  # before each image of a binary layout; the last is the fine label
    key: str = ""  # "label" or "fine_label" in a pickled layout


_LAYOUTS = [
    _Layout("batches.meta.txt", [f"data_batch_{n}.bin" for n in range(1, 6)], "test_batch.bin", label_bytes=1),
    _Layout("fine_label_names.txt", ["train.bin"], "test.bin", label_bytes=2),
    _Layout("batches.meta", [f"data_batch_{n}" for n in range(1, 6)], "test_batch", key="label"),
    _Layout("meta", ["train"], "test", key="fine_label"),
]


def read_cifar(top: Folder) -> Table | None:
    """Nothing if no official layout lies in or below the folder."""
    found = [
        (folder, each)
        for folder in top.walk()
        for each in _LAYOUTS
        if isinstance(folder.entries.get(each.train[0]), File)
    ]
    if not found:
        return None
    (folder, layout), *others = found
    if others:
        raise DataError(f"{top.path}: it holds several sets; give {folder.path} or {others[0][0].path}")
    files = {file.name: file for file in folder.files}
    if missing := [name for name in (*layout.train, layout.test, layout.names_file) if name not in files]:
        raise DataError(f"{folder.path}: {missing[0]} is missing")
    name, rows = layout.names_file, []
    try:
        names = files[name].read()
        classes = _unpickle(names)[f"{layout.key}_names"] if layout.key else names.decode().split()
        for name in [*layout.train, layout.test]:
            rows += _read_batch(files[name].read(), layout, classes, "test" if name == layout.test else "train")
    except (pickle.UnpicklingError, DataError, EOFError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{files[name].path}: not a whole CIFAR file: {error}") from error
    return Table(top.path, rows, declared=list(classes), keeps_order=True)


def _read_batch(content: bytes, layout: _Layout, classes: list[str], split: str) -> list[Row]:
    if layout.key:
        batch = _unpickle(content)
        pixels, labels = np.asarray(batch["data"], np.uint8), np.asarray(batch[f"{layout.key}s"], int)
    else:
        if not content or len(content) % (layout.label_bytes + _PIXELS):
            raise ValueError("it is cut off")
        rows = np.frombuffer(content, np.uint8).reshape(-1, layout.label_bytes + _PIXELS)
        pixels, labels = rows[:, layout.label_bytes :], rows[:, layout.label_bytes - 1]
    if labels.min() < 0 or labels.max() >= len(classes):
        raise ValueError(f"its labels run from {labels.min()} to {labels.max()}, for {len(classes)} classes")
    images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return [Row(image, (classes[label],), split) for image, label in zip(images, labels, strict=True)]


class _ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain values, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy._core", "numpy.core")  # written by NumPy 2
        allowed = ("numpy.core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype", "_codecs.encode")
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def _unpickle(content: bytes) -> Any:
    return _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
