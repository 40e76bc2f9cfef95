"""Files and folders that look alike on a disk and inside an archive."""

import io
import lzma
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any, NamedTuple

from resattn.base.errors import DataError
from resattn.data.images import EXTENSIONS

MAX_FILE_BYTES = 512 << 20  # what a record can hold
COMPRESSION_ENDING = re.compile(r"\.(gz|bz2|xz)$", re.I)
DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_LITTER |= {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
# Other files are tried, so that a photo in an unknown format is reported and not lost in silence.
_NOT_IMAGES = frozenset(
    """.txt .md .csv .tsv .json .jsonl .ndjson .xml .yaml .yml .html .py .ipynb .m .sh .lst .list .names .cls .xmp .aae
    .pdf .xlsx .xlsm .xls .ods .tab .mat .npy .npz .pkl
    .manifest .parquet .rec .idx .zip .tar .tgz .gz .bz2 .xz .7z .rar""".split()
)


class Span(NamedTuple):
    """Where an archive's member lies in a real file. Any process can read it, in any order."""

    holder: str
    start: int
    size: int
    zipped: zipfile.ZipInfo | None = None  # then the span is the whole zip


@dataclass(frozen=True, slots=True)
class File:
    path: str  # as users see it: photos.zip/cat/a.jpg
    span: Span | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def kind(self) -> str:
        """The suffix under any compression: .csv for a.csv.gz."""
        return os.path.splitext(COMPRESSION_ENDING.sub("", self.name))[1].lower()

    @property
    def stem(self) -> str:
        return os.path.splitext(COMPRESSION_ENDING.sub("", self.name))[0]

    @property
    def size(self) -> int:
        if not self.span:
            return os.path.getsize(self.path)
        return self.span.zipped.file_size if self.span.zipped else self.span.size

    @property
    def is_image(self) -> bool:
        return self.path.lower().endswith(EXTENSIONS)

    @property
    def may_be_image(self) -> bool:
        return self.is_image or (self.suffix not in _NOT_IMAGES and self.name.upper() not in ("LICENSE", "README"))

    def open(self) -> IO[bytes]:
        if not self.span:
            return open(self.path, "rb")
        stream = io.BufferedReader(_Window(self.span))
        if not (member := self.span.zipped):
            return stream
        stream.seek(member.header_offset + 26)  # to the lengths of the name and extras that precede the data
        stream.seek(sum(struct.unpack("<HH", stream.read(4))), io.SEEK_CUR)
        return zipfile.ZipExtFile(stream, "r", member, None, True)  # type: ignore[return-value]

    def read(self) -> bytes:
        """Errors give the cause, and the caller adds the name."""
        try:
            if self.span and self.size > MAX_FILE_BYTES:
                raise DataError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MB for a file in an archive")
            with self.open() as stream:
                return stream.read(self.size + 1 if self.span else -1)
        except (OSError, *DAMAGE) as error:
            raise DataError(getattr(error, "strerror", None) or f"damaged in its archive: {error}") from error


class Folder:
    """One on a disk is listed when it is first looked into."""

    def __init__(self, path: str, parent: "Folder | None" = None, name: str = "", on_disk: bool = True) -> None:
        self.path, self.parent, self.on_disk = path, parent, on_disk
        self.name = name or os.path.basename(os.path.abspath(path))

    def join(self, name: str) -> str:
        return name if self.path == "." else os.path.join(self.path, name)

    @cached_property
    def entries(self) -> dict[str, "File | Folder"]:
        """Sorted by name, without hidden files and system litter."""
        found: dict[str, File | Folder] = {}
        if not self.on_disk:  # its archive fills it
            return found
        for entry in sorted(os.scandir(self.path), key=lambda entry: entry.name):
            if is_litter(entry.name):
                continue
            if entry.is_symlink() and self._lies_in(entry.path):
                continue
            path = self.join(entry.name)
            found[entry.name] = Folder(path, self, entry.name) if entry.is_dir() else File(path)
        return found

    @property
    def files(self) -> list[File]:
        return [entry for entry in self.entries.values() if isinstance(entry, File)]

    @property
    def folders(self) -> list["Folder"]:
        return [entry for entry in self.entries.values() if isinstance(entry, Folder)]

    def remove(self, is_unwanted: Callable[[str], bool]) -> list[str]:
        """Take entries out at any depth, by their paths, which are returned."""
        unwanted = [name for name, entry in self.entries.items() if is_unwanted(entry.path)]
        removed = [self.entries.pop(name).path for name in unwanted]
        for folder in self.folders:
            removed += folder.remove(is_unwanted)
        return sorted(removed)

    def walk(self, depth: int = 1000) -> Iterator["Folder"]:
        yield self
        if depth:
            for folder in self.folders:
                yield from folder.walk(depth - 1)

    def every_file(self) -> Iterator[File]:
        for entry in self.entries.values():
            yield from entry.every_file() if isinstance(entry, Folder) else [entry]

    def images(self) -> Iterator[File]:
        """The files at any depth that may be images, in sorted order."""
        return (file for file in self.every_file() if file.may_be_image)

    def with_images(self) -> list["Folder"]:
        return [folder for folder in self.folders if any(folder.images())]

    def _lies_in(self, link: str) -> bool:
        """Whether a link leads back to this folder, or one on the way to it."""
        is_here = os.path.isdir(link) and os.path.samefile(link, self.path)
        return is_here or bool(self.parent and self.parent._lies_in(link))


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


class _Window(io.RawIOBase):
    """A span as a file of its own."""

    def __init__(self, span: Span) -> None:
        self._span, self._position = span, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._span.size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(self._span.size - self._position, 0)]
        with io.FileIO(self._span.holder) as holder:
            count = os.preadv(holder.fileno(), [view], self._span.start + self._position)
        self._position += count
        return count
