"""Compute a row of numbers from each image of a split. A large split's rows are cached on disk."""

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from resattn.base.files import cache_folder, replace_file
from resattn.base.progress import progress
from resattn.data.records.recordio import RecordFile

_FEWEST_CACHED = 2000
_CHUNK = 256
_LARGE_RECORD = 20_000  # bytes; smaller images spend their time in Python, where threads only get in each other's way


class Scannable(Protocol):
    """What a scan needs of a `Split`."""

    files: list[RecordFile]

    def __len__(self) -> int: ...
    def image(self, position: int) -> bytes: ...
    def version(self) -> str: ...


def scan_images(
    split: Scannable,
    name: str,
    compute: Callable[[bytes], ArrayLike],
    width: int,
    on_progress: Callable[[], None] = lambda: None,
) -> np.ndarray:
    """int16, [images, width]. `name` is that of the cache's folder, and shows in the progress bar."""
    path = cache_folder() / name / f"{split.version()}.npy" if len(split) >= _FEWEST_CACHED else None
    if path:
        with suppress(OSError, ValueError, EOFError):
            return np.load(path).reshape(len(split), width)
    rows = np.zeros((len(split), width), np.int16)

    def fill(start: int) -> int:
        positions = range(start, min(start + _CHUNK, len(split)))
        rows[positions] = [compute(split.image(position)) for position in positions]
        return len(positions)

    first = split.files[0]
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) if first.size / len(first) > _LARGE_RECORD else 1)
    try:
        with progress(f"image {name}", len(split)) as bar:
            for count in pool.map(fill, range(0, len(split), _CHUNK)):
                bar.update(count)
                on_progress()
    finally:
        pool.shutdown(cancel_futures=True)
    if path:
        buffer = io.BytesIO()
        np.save(buffer, rows)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, buffer.getvalue())
    return rows
