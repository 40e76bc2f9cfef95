"""The one way in which a verb writes an output: it replaces no file but one that the same verb wrote.

A picture, page or model names its verb in its own metadata. Any other output, such as a table or a script, is one
that people edit, so its checksum is kept in a hidden file beside it. Once edited, it is the user's.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from resattn.base.checkpoint_files import INFO, user_files
from resattn.base.errors import EngineError
from resattn.base.files import replace_file

Name = str | os.PathLike[str]

# Each starts with its format's signature, so an archive that holds one of our files does not match.
_MARKS = (
    rb"\x89PNG.{0,200}?Software\0%s",
    rb"<\?xml.{0,2000}?<dc:title>%s</dc:title>",
    rb"%%PDF.*/Creator \(%s\)",
    rb'<!DOCTYPE html>.{0,200}?<meta name="generator" content="%s">',
    rb"\x08.\x12.%s",  # ONNX's IR version and producer
    rb'.{8}\{"__metadata__":\{.*?"producer":"%s"',  # safetensors
)
_MOST_BYTES_TO_A_MARK = 32 << 20


def mark(verb: str) -> str:
    """What an output's metadata gives as the program that made it."""
    return f"resattn {verb}"


def check_outputs(verb: str, outputs: Sequence[Path | None], inputs: Iterable[Name | None] = ()) -> None:
    """Call this before the work starts. None stands for an option that was not given."""
    paths = [path for path in outputs if path]
    given = [Path(name) for name in inputs if name and os.path.isfile(name)]
    targets = list(map(_target, paths))
    for path, target in zip(paths, targets, strict=True):
        if targets.count(target) > 1:
            raise EngineError(f"{path}: two outputs would have this name; choose another for one of them")
        if target.is_file() and any(map(target.samefile, given)):
            raise EngineError(f"{path}: this is an input of the command; choose another name for the output")
        _require_replaceable(verb, path, target)
        _require_writable_folder(path, target)


def write_output(verb: str, path: Path, content: bytes) -> None:
    """A link is followed and stays. The check is repeated, since a file may have appeared during the work."""
    check_outputs(verb, [path])
    target = _target(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, content)
    if not _is_marked(verb, content):
        record_checksum(verb, target)


def remove_output(verb: str, path: Path) -> None:
    """Only if it is as the verb wrote it."""
    if is_output(verb, path):
        _checksum_file(_target(path)).unlink(missing_ok=True)
        path.unlink()


def record_checksum(verb: str, path: Path) -> None:
    """Record that the file, as it is now, is this verb's output."""
    target = _target(path)
    replace_file(_checksum_file(target), _checksum(verb, target))


def is_output(verb: str, path: Path) -> bool:
    target = _target(path)
    if not target.is_file():
        return False
    with target.open("rb") as file:
        if _is_marked(verb, file.read(_MOST_BYTES_TO_A_MARK)):
            return True
    recorded = _checksum_file(target)
    return recorded.is_file() and recorded.read_bytes() == _checksum(verb, target)


def _require_replaceable(verb: str, path: Path, target: Path) -> None:
    if not os.path.lexists(target):
        return
    if not target.is_file():
        raise EngineError(f"{path}: this is {'a folder' if target.is_dir() else 'no plain file'}; name a file")
    if (target.parent / INFO).exists() and target not in user_files(target.parent):
        raise EngineError(f"{path}: this is a checkpoint's file; choose another name for the output")
    if target.stat().st_size and not is_output(verb, target):  # an empty file, as from mktemp, has nothing to lose
        edited = _checksum_file(target).exists()
        cause = f"it is not as `{mark(verb)}` wrote it" if edited else f"`{mark(verb)}` did not write it"
        raise EngineError(f"{path}: this file exists, and {cause}; move it away, or send the output elsewhere")


def _require_writable_folder(path: Path, target: Path) -> None:
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise EngineError(f"{path}: {folder} is a file, so it cannot hold the output")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise EngineError(f"{path}: the folder {folder} is not writable")


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_marked(verb: str, content: bytes) -> bool:
    return any(re.match(pattern % mark(verb).encode(), content, re.DOTALL) for pattern in _MARKS)


def _checksum_file(target: Path) -> Path:
    return target.with_name(f".{target.name}.sum")


def _checksum(verb: str, target: Path) -> bytes:
    return f"{mark(verb)} {hashlib.sha256(target.read_bytes()).hexdigest()}\n".encode()
