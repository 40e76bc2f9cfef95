"""Folders in TMPDIR, which on a cluster or in a container is often small."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def temporary_folder(room: int = 1 << 20) -> Iterator[Path]:
    """If the work fails and the folder cannot take `room` more bytes, the error says so.

    Libraries report a full disk in their own ways, and a failed `write` does not name its file.
    """
    with tempfile.TemporaryDirectory(prefix="resattn-") as folder:
        try:
            yield Path(folder)
        except Exception:
            _require_room(Path(folder), room)
            raise


def _require_room(folder: Path, room: int) -> None:
    """Allocating, unlike asking for the free space, also finds a quota."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, room)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = f"no room for temporary files ({error.strerror}); free some, or set TMPDIR to another folder"
            raise OSError(error.errno, cause, str(folder.parent)) from error
