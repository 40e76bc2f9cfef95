"""`metrics.jsonl`, and the abridged copy of it that each checkpoint holds."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from resattn.base.files import append_line, atomic_replace, errors_name_file

METRICS = "metrics.jsonl"
_LONGEST_COPIED = 16_000  # characters; a large confusion matrix would fill every later checkpoint


class MetricsFile:
    def __init__(self, path: Path, copy: bytes = b"") -> None:
        """Cut the file back to a checkpoint's `copy`. Where it still has a record in full, that stays."""
        self._path = path
        self._abridged = [_abridged(json.loads(line)) for line in copy.splitlines()]
        path.touch()
        with (
            errors_name_file(path),
            atomic_replace(path) as temporary,
            temporary.open("wb") as file,
            path.open("rb") as earlier,
        ):
            for abridged, copied in zip(self._abridged, copy.splitlines(keepends=True), strict=True):
                full = earlier.readline()
                with suppress(ValueError, AttributeError):
                    copied = full if full.endswith(b"\n") and _abridged(json.loads(full)) == abridged else copied
                file.write(copied)

    def append(self, record: dict[str, Any]) -> None:
        append_line(self._path, json.dumps(record))
        self._abridged.append(_abridged(record))

    def copy(self) -> bytes:
        return "".join(f"{line}\n" for line in self._abridged).encode()

    def last(self) -> dict[str, Any]:
        return json.loads(self._abridged[-1])


def _abridged(record: dict[str, Any]) -> str:
    return json.dumps({key: value for key, value in record.items() if len(json.dumps(value)) <= _LONGEST_COPIED})
