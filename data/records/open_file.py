"""A file that stays the same while it is read, whatever happens to its name.

Packing publishes by renaming, so an open descriptor goes on showing the old bytes. Other tools write in place, which
nothing can hide; that is noticed.
"""

import hashlib
import os
import resource
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from resattn.base.errors import DataError
from resattn.base.files import cache_folder, replace_file

_BLOCK, _WINDOW = 4 << 20, 32 << 20
_DIGEST_DIGITS = 64
_CLOCK_TICK = 2.0  # in seconds, on the coarsest file systems


class OpenFile:
    """With `of_many`, it stays open only if half of the process's descriptors are free. Else each read opens it."""

    def __init__(self, path: Path, of_many: bool = False) -> None:
        self.path = path
        descriptor = os.open(path, os.O_RDONLY)
        status = os.fstat(descriptor)
        self.size, self.version = status.st_size, _version(status)
        self._descriptor: int | None = None
        self._digest, self._digesting = "", threading.Lock()
        if of_many and descriptor > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            os.close(descriptor)
        else:
            self._descriptor = descriptor
            weakref.finalize(self, os.close, descriptor).atexit = False  # a thread may still be reading at exit

    @property
    def alias(self) -> str:
        """A path by which a library opens this same file, even after it was replaced."""
        return str(self.path) if self._descriptor is None else f"/proc/self/fd/{self._descriptor}"

    def is_still_at_path(self) -> bool:
        try:
            return _version(self.path.stat()) == self.version
        except OSError:
            return False

    def read(self, offset: int, length: int) -> bytes:
        if self._descriptor is None:
            with self.stream() as file:
                return os.pread(file.fileno(), length, offset)
        try:
            return os.pread(self._descriptor, length, offset)
        finally:
            self.require_unchanged()

    def gather(self, offsets: np.ndarray, width: int) -> np.ndarray:
        """A row of bytes from each of these ascending offsets, with zeros past the file's end."""
        rows = np.zeros((len(offsets), width), np.uint8)
        first, inside = 0, int(np.searchsorted(offsets, self.size - width, side="right"))
        with self.stream() as file:
            while first < inside:  # a window at a time, since mapped pages count as the process's memory
                end = min(inside, int(np.searchsorted(offsets, offsets[first] + _WINDOW)))
                within = offsets[first:end] - offsets[first]
                window = np.memmap(file, mode="r", offset=offsets.item(first), shape=within.item(-1) + width)
                rows[first:end] = np.lib.stride_tricks.sliding_window_view(window, width)[within]
                first = end
        for row in range(inside, np.searchsorted(offsets, self.size)):
            rows[row, : self.size - offsets[row]] = list(self.read(offsets.item(row), width))
        return rows

    @contextmanager
    def stream(self) -> Iterator[BinaryIO]:
        try:
            with open(self.path, "rb", opener=lambda _, flags: os.open(self.alias, flags)) as file:
                yield file
        finally:
            self.require_unchanged()

    def require_unchanged(self) -> None:
        """A write sets the file's time before its bytes, so this covers all that was read so far."""
        try:
            if _version(os.stat(self.path if self._descriptor is None else self._descriptor)) == self.version:
                return
        except OSError:  # NFS forgets a file that another host has replaced
            pass
        raise DataError(
            f"{self.path}: the file was overwritten while it was being read; "
            "start again, and give a new set a prefix of its own"
        )

    def digest(self) -> str:
        """The SHA-256 of its bytes, remembered on disk for as long as the file is untouched."""
        with self._digesting:
            self._digest = self._digest or self._find_digest()
            return self._digest

    def _find_digest(self) -> str:
        with self.stream() as file:
            status = os.fstat(file.fileno())
            cache = cache_folder() / "digests"
            entry = cache / "-".join(f"{number:x}" for number in (*_version(status), status.st_ctime_ns))
            with suppress(OSError, ValueError):
                if len(known := entry.read_text()) == _DIGEST_DIGITS:
                    return known
            is_old_enough = time.time() - status.st_ctime > _CLOCK_TICK  # or a next write might leave the same times
            digest = hashlib.sha256()
            while block := file.read(_BLOCK):  # reading and hashing both release the GIL
                digest.update(block)
        if is_old_enough:
            with suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
                replace_file(entry, digest.hexdigest().encode())
        return digest.hexdigest()


def _version(status: os.stat_result) -> tuple[int, ...]:
    """Without the ctime, which a rename over the file changes too."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
