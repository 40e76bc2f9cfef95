"""Loose images, as packing would have stored them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from resattn.base.errors import DataError
from resattn.data.images import Storage, StoredImage, prepare, read_bytes
from resattn.data.records.record_files import find_records
from resattn.data.records.recordio import RecordFile
from resattn.data.sources.folders import find_images

AnyImage = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def stored(images: Iterable[AnyImage | StoredImage] | AnyImage, storage: Storage) -> Iterator[StoredImage]:
    """An unreadable one is an error, except inside a folder or a .rec file, where it is named and skipped."""
    for number, image in enumerate(as_many(images)):
        if isinstance(image, StoredImage):
            yield image
            continue
        is_file = isinstance(image, str | os.PathLike)
        if is_file and _holds_images(Path(image)):
            yield from ImageFiles([Path(image)], storage)
            continue
        try:
            if not is_file and not isinstance(image, bytes | Image.Image | np.ndarray):
                raise DataError(f"it is a {type(image).__name__}; give a path, bytes, a PIL image or a NumPy array")
            yield prepare(read_bytes(Path(image)) if is_file else image, storage)
        except DataError as error:
            raise DataError(f"{str(image) if is_file else f'image {number}'}: {error}") from error


def as_many(images: Any) -> Iterable[Any]:
    """One image alone counts as a list of one."""
    if _is_one(images):
        return [images]
    if isinstance(images, np.ndarray) and images.ndim == 3 and len(images) == 3:
        raise DataError(
            f"an array of shape {images.shape} may be one image with its channels first, or three grey ones; "
            "give array.transpose(1, 2, 0), or list(array)"
        )
    return images


def _holds_images(path: Path) -> bool:
    return os.path.isdir(path) or (path.suffix == ".rec" and os.path.isfile(path))


def _is_one(images: object) -> bool:
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
    return isinstance(images, str | os.PathLike | bytes | Image.Image)


@dataclass
class ImageFiles:
    """The given files, and the images in the given folders and records. An unreadable one is named and skipped."""

    given: Sequence[Path]
    storage: Storage
    output: Path | None = None  # the verb's own picture, which an earlier run may have left in a given folder
    read: list[Path] = field(default_factory=list)  # so far
    skipped: int = 0

    def __iter__(self) -> Iterator[StoredImage]:
        for path, read in chain.from_iterable(map(_images_in, self.given)):
            if self.output and os.path.realpath(path) == os.path.realpath(self.output):
                continue
            try:
                image = prepare(read(), self.storage)
            except DataError as error:
                self.skipped += 1
                print(f"skipped {path}: {error}", file=sys.stderr)
            else:
                self.read.append(path)
                yield image
        if not self.read:
            raise DataError(f"{', '.join(map(str, self.given))}: no readable image")


def _images_in(given: Path) -> Iterable[tuple[Path, Callable[[], bytes]]]:
    """Each one's name, and how to read it."""
    if given.suffix != ".rec" or not given.is_file():
        return ((path, partial(read_bytes, path)) for path in (find_images(given) if given.is_dir() else [given]))
    if not find_records(given)[1]:
        raise DataError(f"{given}: without a manifest its colours may be swapped; give the images' own files")
    file = RecordFile(given)
    return ((Path(f"{given}:{number}"), partial(file.image, number)) for number in range(len(file)))
