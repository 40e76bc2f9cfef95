"""Zips and tars as folders. Nothing is unpacked: members are read where they lie.

A compressed stream cannot be read in shuffled order, so it is decompressed once, into a file that has no name.
"""

import bz2
import gzip
import lzma
import os
import posixpath
import re
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from resattn.base.errors import DataError
from resattn.base.files import errors_name_file
from resattn.data.sources.tree import DAMAGE, File, Folder, Span, is_litter

MAX_EXPANSION = 100  # times an archive's own size,
FREE_BYTES = 256 << 20  # and this much more
ARCHIVE_ENDING = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.I)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_START_BYTES = 262  # to the end of a tar's mark
_MAX_LINKS = 8  # in a chain
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class Archives:
    """Opens the archives of one source, and keeps count of what they expand to."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch  # beside the records, since /tmp is often small or in memory
        self._allowance = FREE_BYTES
        self._granted: set[str] = set()

    def close(self) -> None:
        if "_spool" in vars(self):
            self._spool.raw.close()  # type: ignore[attr-defined]

    def open_folder(self, archive: File, parent: Folder | None = None) -> Folder:
        top = Folder(archive.path, parent, ARCHIVE_ENDING.sub("", archive.name), on_disk=False)
        plain = self.plain(archive)
        whole = plain.span or Span(plain.path, 0, plain.size)
        with reading(archive), plain.open() as stream:
            is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")  # a member, or the end of an empty zip
            stream.seek(0)
            members = self._zip_members(archive, stream, whole) if is_zip else _tar_members(archive, stream, whole)
            # Sorted, so that each folder's entries are.
            named = [(_names(name), span) for name, span in members]
            for names, span in sorted(named, key=lambda member: member[0]):
                _add(top, names, span)
        return top

    def open_path(self, path: Path) -> Folder:
        """A folder or an archive."""
        if not path.exists():
            raise DataError(f"{path}: no such file or folder")
        return Folder(str(path)) if path.is_dir() else self.open_folder(File(str(path)))

    def open_within(self, top: Folder, depth: int = 2) -> None:
        """Turn the archives in a folder into folders, and those in them."""
        if not depth:
            return
        for folder in list(top.walk()):
            for file in folder.files:
                if ARCHIVE_ENDING.search(file.name):
                    inner = folder.entries[file.name] = self.open_folder(file, folder)
                    if not any(file.is_image for file in inner.every_file()):
                        self.open_within(inner, depth - 1)

    def plain(self, file: File) -> File:
        """The same file, without compression and quick to seek in."""
        with reading(file), file.open() as stream:
            decompressor = _decompressor(stream.read(_START_BYTES))
            stream.seek(0)
            is_in_zip = file.span and file.span.zipped
            if not decompressor and not is_in_zip:
                return file
            content = decompressor(stream) if decompressor else stream
            chunks = iter(partial(content.read, 1 << 20), b"")
            return File(file.path, self.keep(file, chunks, is_counted=not decompressor))

    def keep(self, origin: File, chunks: Iterable[bytes], is_counted: bool = False) -> Span:
        """Set aside bytes that come out of a file."""
        start = self._spool.tell()
        for chunk in chunks:
            self._count(origin, 0 if is_counted else len(chunk))
            with errors_name_file(self._scratch):
                self._spool.write(chunk)
                self._spool.flush()
        # The packing processes are forked, so they have the descriptor too.
        return Span(f"/proc/self/fd/{self._spool.fileno()}", start, self._spool.tell() - start)

    @cached_property
    def _spool(self) -> IO[bytes]:
        folder = next(folder for folder in (self._scratch, *self._scratch.absolute().parents) if folder.is_dir())
        return tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None)

    def _count(self, origin: File, size: int) -> None:
        if not origin.span and origin.path not in self._granted:
            self._granted.add(origin.path)
            self._allowance += MAX_EXPANSION * origin.size
        self._allowance -= size
        if self._allowance < 0:
            raise DataError(
                f"{origin.path}: it expands past the limit of {MAX_EXPANSION} times its size and {FREE_BYTES >> 20} MB;"
                " if you trust it, unpack it and give the folder"
            )

    def _zip_members(self, archive: File, stream: IO[bytes], whole: Span) -> Iterator[tuple[str, Span | None]]:
        members = zipfile.ZipFile(stream).infolist()
        self._count(archive, sum(member.file_size for member in members))
        for member in members:
            is_encrypted = member.flag_bits & 1
            if is_encrypted or member.compress_type not in _ZIP_METHODS:
                cause = "a password" if is_encrypted else "a compression that Python cannot read"
                raise DataError(f"{archive.path}: it has {cause}; unpack it and give the folder")
            name = _zip_name(archive, member).replace("\\", "/")
            yield name, None if name.endswith("/") else whole._replace(zipped=member)


def _is_tar(start: bytes) -> bool:
    return start[257:] == b"ustar"


def _decompressor(start: bytes) -> Callable[..., Any] | None:
    if _is_tar(start):  # it begins with a name, which may look like any mark
        return None
    return next((opener for mark, opener in _DECOMPRESSORS.items() if start.startswith(mark)), None)


def _tar_members(archive: File, stream: IO[bytes], whole: Span) -> Iterator[tuple[str, Span | None]]:
    if not _is_tar(stream.read(_START_BYTES)) and not ARCHIVE_ENDING.search(archive.name):
        raise DataError(f"{archive.path}: no table, list, zip, tar or array that is known; unpack or convert it")
    stream.seek(0)
    spans: dict[str, Span | None] = {}
    links: dict[str, str] = {}
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if member.issparse():
                raise DataError(f"{archive.path}: {name} is stored as a sparse file; unpack it and give the folder")
            if member.islnk() or member.issym():
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
            elif member.isfile():
                spans[name] = Span(whole.holder, whole.start + member.offset_data, member.size)
            elif member.isdir():
                spans[name] = None
        stream.seek(tar.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile ends in silence at a broken header
            raise EOFError
    _add_links(archive, spans, links, empty=Span(whole.holder, 0, 0))
    yield from spans.items()


def _add_links(archive: File, spans: dict[str, Span | None], links: dict[str, str], empty: Span) -> None:
    """Give each link the span of its file, or those of its folder's files."""
    for name, target in links.items():
        for _ in range(_MAX_LINKS):
            target = links.get(target, target)
        if file := spans.get(target):
            spans[name] = file
            continue
        inside = [path for path in (*spans, *links) if path.startswith(f"{target}/")]
        holds_the_link = f"{name}/".startswith(f"{target}/")
        is_absent = target not in spans and not inside
        if inside and not holds_the_link:
            found = {path: spans.get(links.get(path, path)) for path in inside}
            spans |= {name + path.removeprefix(target): span for path, span in found.items() if span}
        elif File(name).suffix:  # a link out of the archive reads as an empty file
            spans[name] = empty
        elif is_absent and not any(map(is_litter, name.split("/"))):
            raise DataError(f"{archive.path}: {name} links to {target}, which it lacks; make it again with `tar -h`")


def _zip_name(archive: File, member: zipfile.ZipInfo) -> str:
    """UTF-8 whether flagged or not, as macOS and Linux write it, or else Info-ZIP's Unicode Path field."""
    if member.flag_bits & 0x800:
        return member.orig_filename
    raw, extra = member.orig_filename.encode("cp437"), member.extra
    name = raw
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == 0x7075 and extra[4:9] == struct.pack("<BI", 1, zlib.crc32(raw)):  # a version, and the name's CRC
            name = extra[9 : 4 + size] or raw
        extra = extra[4 + size :]
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise DataError(
            f"{archive.path}: its names are in an encoding other than UTF-8 ({raw.decode(errors='backslashreplace')}); "
            "unpack it with that encoding, as in `unzip -O cp932`, and give the folder"
        ) from None


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".", "..")]


def _add(folder: Folder, names: list[str], span: Span | None) -> None:
    """A member, which is a folder if it has no span."""
    if any(map(is_litter, names)) or not names:
        return
    folder_names = names[:-1] if span else names
    for name in folder_names:
        inner = folder.entries.get(name)
        if not isinstance(inner, Folder):
            inner = folder.entries[name] = Folder(folder.join(name), folder, name, on_disk=False)
        folder = inner
    if span:
        folder.entries[names[-1]] = File(folder.join(names[-1]), span)


@contextmanager
def reading(file: File, noun: str = "archive", *errors: type[Exception]) -> Iterator[None]:
    """Turn a reader's errors into one line."""
    caught: tuple[type[Exception], ...] = (
        OSError,
        tarfile.TarError,
        UnicodeError,
        NotImplementedError,
        *DAMAGE,
        *errors,
    )
    try:
        yield
    except caught as error:
        if getattr(error, "filename", None):  # the disk's fault, not the file's
            raise
        raise DataError(f"{file.path}: a damaged or cut-off {noun}; fetch it again") from error
