"""Writing files so that a crash leaves the old or the new one, and an error names the file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


@contextmanager
def atomic_replace(path: Path) -> Iterator[Path]:
    """A temporary path for a file, link or folder. It is renamed to `path` unless the block raises."""
    temporary = path.with_name(f".{path.name}.part")
    remove(temporary)
    try:
        yield temporary
        temporary.replace(path)
    finally:
        remove(temporary)


def replace_file(path: Path, content: bytes) -> None:
    with errors_name_file(path), atomic_replace(path) as temporary:
        write_synced(temporary, content)


def write_synced(path: Path, content: bytes) -> None:
    with errors_name_file(path), path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def append_line(path: Path, line: str) -> None:
    with errors_name_file(path), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        print(line, file=file)


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def cache_folder() -> Path:
    """For what can be made again. It may not exist, or be writable."""
    return user_cache_path("resattn")


def remove(path: Path) -> None:
    """A file, link or folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


@contextmanager
def errors_name_file(path: Path) -> Iterator[None]:
    """A failed write, as on a full disk, does not say which file it was for."""
    try:
        yield
    except OSError as error:
        error.filename = str(path)
        raise
