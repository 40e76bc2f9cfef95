"""Loose image files, as packing would have stored them."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from data.errors import DataError
from data.images import Storage, read_bytes, store
from data.sources.folders import find_images


@dataclass
class ImageFiles:
    """The given files, and those in the given folders. An unreadable one is named and skipped."""

    given: Sequence[Path]
    storage: Storage
    skipped: int = 0

    def __iter__(self) -> Iterator[tuple[Path, bytes]]:
        paths = [path for each in self.given for path in (find_images(each) if each.is_dir() else [each])]
        for path in paths:
            try:
                yield path, store(read_bytes(path), self.storage)[0]
            except DataError as error:
                self.skipped += 1
                print(f"skipped {path}: {error}", file=sys.stderr)
        if self.skipped == len(paths):
            raise DataError(f"{', '.join(map(str, self.given))}: no readable image")
