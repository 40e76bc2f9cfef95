"""Features in an SQLite file, by a hash of the image. They can be computed again, so no failure is an error."""

import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

_CHECKSUM_BYTES = 4
_SECONDS_TO_WAIT = 60  # for another process's lock
# Python 3.10 does not give SQLite's error codes.
_NOT_THE_FILES_FAULT = re.compile("is locked|locking protocol|is full|I/O error|readonly|unable to open")
_BYTES_IN_USE = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_DELETE_OLDEST = "DELETE FROM features WHERE rowid = (SELECT min(rowid) FROM features)"
_FAILURES = (OSError, sqlite3.Error, UnicodeDecodeError)  # the last when SQLite's message quotes a damaged schema


class FeatureCache:
    """Beyond `most_bytes`, the oldest rows make room."""

    def __init__(self, path: Path, dtype: type = np.float32, most_bytes: float = np.inf) -> None:
        self._path, self._dtype, self._most_bytes = path, dtype, most_bytes
        self._unsaved: dict[bytes, np.ndarray] = {}  # what a full or read-only disk did not take

    def read(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        """The rows that are there, and whole. A damaged file is deleted."""
        rows = {key: self._unsaved[key] for key in keys if key in self._unsaved}
        try:
            with self._connection() as database:
                for key in keys:
                    (stored,) = database.execute("SELECT row FROM features WHERE image = ?", [key]).fetchone() or [None]
                    if isinstance(stored, bytes) and stored == _with_checksum(key, stored[:-_CHECKSUM_BYTES]):
                        rows[key] = np.frombuffer(stored[:-_CHECKSUM_BYTES], self._dtype)
        except _FAILURES as error:
            self._delete_if_damaged(error)
        return rows

    def write(self, rows: dict[bytes, np.ndarray]) -> None:
        entries = [(key, _with_checksum(key, row.tobytes())) for key, row in rows.items()]
        try:
            with self._connection() as database, database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", entries)
                while database.execute(_BYTES_IN_USE).fetchone()[0] > self._most_bytes:
                    if not database.execute(_DELETE_OLDEST).rowcount:
                        break
        except _FAILURES as error:
            if sum(row.nbytes for row in rows.values()) / len(rows) * len(self._unsaved) < self._most_bytes / 4:
                self._unsaved |= rows
            self._delete_if_damaged(error)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, row BLOB)")
            yield database

    def _delete_if_damaged(self, error: Exception) -> None:
        if isinstance(error, OSError) or _NOT_THE_FILES_FAULT.search(str(error)):
            return
        with suppress(OSError):
            self._path.unlink()


def _with_checksum(key: bytes, content: bytes) -> bytes:
    """SQLite does not notice damage inside a value."""
    return content + zlib.crc32(key + content).to_bytes(_CHECKSUM_BYTES, "little")
