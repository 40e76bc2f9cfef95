"""One checkpoint on disk: a folder of files with their checksums, written atomically."""

import hashlib
import io
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from resattn.base.checkpoint_files import INFO, SUMS
from resattn.base.errors import EngineError
from resattn.base.files import atomic_replace, sync_folder, write_synced

FORMAT = 3
STORE = "checkpoints"  # in a run's folder


class DamagedError(EngineError):
    """A checkpoint that is not as it was written."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    files: dict[str, bytes]

    @cached_property
    def info(self) -> dict[str, Any]:
        return json.loads(self.files[INFO])

    def only(self, *names: str) -> "Checkpoint":
        return Checkpoint(self.path, {name: self.files[name] for name in names if name in self.files})

    def write(self) -> None:
        sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in self.files.items())
        try:
            with atomic_replace(self.path) as temporary:
                temporary.mkdir(parents=True)
                for name, content in {**self.files, SUMS: sums.encode()}.items():
                    write_synced(temporary / name, content)
                sync_folder(temporary)
            sync_folder(self.path.parent)
        except OSError as error:
            remedy = "the earlier checkpoints are whole; fix this, and go on by training with --resume"
            raise EngineError(f"{self.path}: cannot save: {error.strerror}; {remedy}") from error


def read_checkpoint(path: Path) -> Checkpoint:
    files = {}
    try:
        for line in (path / SUMS).read_text(errors="replace").splitlines():
            digest, _, name = line.partition("  ")
            files[name] = (path / Path(name).name).read_bytes()
            if hashlib.sha256(files[name]).hexdigest() != digest:
                raise DamagedError(f"{path / name}: damaged: its checksum differs")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError) as error:
        raise DamagedError(f"{path}: damaged: a file is missing, or {SUMS} is garbled") from error
    if INFO not in files:  # it is listed last, so the list is cut off
        raise DamagedError(f"{path / SUMS}: damaged: it is cut off")
    checkpoint = Checkpoint(path, files)
    if (version := checkpoint.info["format"]) > FORMAT:
        raise EngineError(f"{path}: checkpoint format {version} is newer than this resattn reads; upgrade it")
    return checkpoint


def find_checkpoint(name: str | PathLike[str], link: str = "best") -> Path:
    """The checkpoint that a path means: itself, the one that a file lies in, or a run's `best` or `last`."""
    path = Path(name)
    if _is_checkpoint(path):
        return path.resolve()
    if path.is_file() and _is_checkpoint(path.parent):
        return path.parent.resolve()
    if path.name in ("best", "last") and (path.parent / STORE).is_dir():
        path, link = path.parent, path.name
    # Some ways of copying drop the links, or turn them into text files.
    saved = [each for each in list_checkpoints(path) if _is_checkpoint(each)]
    candidates = [path / link]
    if saved and link == "best" and (best := peek_json(saved[-1]).get("run", {}).get("best_checkpoint")):
        candidates.append(path / STORE / best)
    for candidate in *candidates, path / "last", *saved[-1:]:
        if _is_checkpoint(candidate):
            return candidate.resolve()
    cause = "neither a checkpoint nor a run that has one" if path.exists() else "no such folder"
    raise EngineError(f"{path}: {cause}")


def list_checkpoints(run: Path) -> list[Path]:
    """Oldest first. Other files in that folder are the user's, and are not listed."""
    named = [path for path in (run / STORE).glob("epoch-*") if re.fullmatch(r"epoch-[0-9]{4,}(\.[0-9]{8})?", path.name)]
    return sorted(filter(Path.is_dir, named), key=lambda path: float(path.name.removeprefix("epoch-")))


def peek_json(path: Path, name: str = INFO) -> dict[str, Any]:
    """A folder's JSON file, without verifying its checksum. Empty if it cannot be read."""
    with suppress(OSError, ValueError, TypeError):
        return {**json.loads((path / name).read_bytes())}
    return {}


def _is_checkpoint(path: Path) -> bool:
    return (path / INFO).exists() or (path / SUMS).exists()


def pack_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def unpack_arrays(content: bytes) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))
