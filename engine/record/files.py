"""Writing files so that a crash leaves the old or the new one, and an error names the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.part")
    write_synced(draft, content)
    draft.replace(path)


def write_synced(path: Path, content: bytes) -> None:
    with _naming(path), path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def append_line(path: Path, line: str) -> None:
    with _naming(path), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(line, file=file)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """A failed write, as on a full disk, does not say which file it was for."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise
