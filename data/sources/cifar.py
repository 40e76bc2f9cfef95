"""CIFAR-10 and CIFAR-100 in their official layouts: binary or pickled, archive or folder."""

import io
import pickle
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data.errors import DataError
from data.sources.source import Sample, Source

_PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class _Layout:
    names_file: str
    train: list[str]
    test: str
    label_bytes: int = 0  # before each image of a binary layout; the last is the fine label
    key: str = ""  # "label" or "fine_label" in a pickled layout

    @property
    def files(self) -> list[str]:
        return [*self.train, self.test, self.names_file]


_LAYOUTS = [
    _Layout("batches.meta.txt", [f"data_batch_{n}.bin" for n in range(1, 6)], "test_batch.bin", label_bytes=1),
    _Layout("fine_label_names.txt", ["train.bin"], "test.bin", label_bytes=2),
    _Layout("batches.meta", [f"data_batch_{n}" for n in range(1, 6)], "test_batch", key="label"),
    _Layout("meta", ["train"], "test", key="fine_label"),
]
_NAMES = {name for layout in _LAYOUTS for name in layout.files}


def cifar_folder(folder: Path) -> Path | None:
    """The folder itself or its one subfolder, if that holds an official layout."""
    inside = [path for path in folder.iterdir() if path.is_dir()]
    for candidate in [folder, *(inside if len(inside) == 1 else [])]:
        if any((candidate / layout.train[0]).is_file() for layout in _LAYOUTS):
            return candidate
    return None


def read_cifar(path: Path) -> Source:
    files = _read_files(path)
    layout = next((layout for layout in _LAYOUTS if layout.train[0] in files), None)
    if layout is None:
        raise DataError(f"{path}: not a CIFAR archive; unpack other archives and give the folder")
    if missing := [name for name in layout.files if name not in files]:
        raise DataError(f"{path}: {missing[0]} is missing")
    name = layout.names_file
    try:
        classes = _unpickle(files[name])[f"{layout.key}_names"] if layout.key else files[name].decode().split()
        splits: dict[str, list[Sample]] = {"train": [], "test": []}
        for name in [*layout.train, layout.test]:
            splits["test" if name == layout.test else "train"] += _read_batch(files[name], layout, classes)
    except (pickle.UnpicklingError, EOFError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path / name}: not a whole CIFAR file: {error}") from error
    return Source(str(path), splits, list(classes))


def _read_files(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        return {name: (path / name).read_bytes() for name in _NAMES if (path / name).is_file()}
    try:
        with tarfile.open(path) as tar:
            wanted = (member for member in tar if member.isfile() and Path(member.name).name in _NAMES)
            return {Path(member.name).name: file.read() for member in wanted if (file := tar.extractfile(member))}
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise DataError(f"{path}: a damaged or cut-off archive; fetch it again") from error


def _read_batch(content: bytes, layout: _Layout, classes: list[str]) -> list[Sample]:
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
    return [Sample(image, classes[label]) for image, label in zip(images, labels, strict=True)]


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
