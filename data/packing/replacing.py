"""What packing may replace or delete: only the records that the set's manifest lists, with their own side files."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.records.manifest import read_manifest
from resattn.data.records.record_files import named_records
from resattn.data.records.record_writer import SIDECARS

_OUR_ENDING = re.compile(r"_(train|val|test)(\.\d+)?\.rec")


def packed_before(prefix: Path) -> list[Path]:
    """The files of the set that packing to this prefix replaces. Indexes come first."""
    manifest = Path(f"{prefix}.json")
    if not manifest.exists():
        # A new manifest would hide these from `--data`, even where it does not overwrite them.
        refuse_to_replace([manifest, *named_records(prefix)])
        return []
    endings = [ending for entry in read_manifest(manifest).splits.values() for ending in entry.files]
    records = [Path(f"{prefix}{ending}") for ending in endings if _OUR_ENDING.fullmatch(ending)]
    sidecars = [path.with_suffix(ending) for path in records for ending in SIDECARS]
    indexes = [path.with_suffix(".idx") for path in records]
    return [*indexes, *filter(_is_sidecar, sidecars), *records]


def replaceable(prefix: Path, splits: Iterable[str], in_parts: bool) -> list[Path]:
    """`packed_before`, if no other file has a name that these splits need."""
    ours = packed_before(prefix)
    part = r"(\.\d+)?" if in_parts else ""
    endings = "|".join(map(re.escape, (".rec", ".idx", *SIDECARS)))
    needed = re.compile(rf"{re.escape(prefix.name)}_({'|'.join(splits)}){part}({endings})")
    in_the_way = {path for path in prefix.parent.glob("*") if needed.fullmatch(path.name)}
    refuse_to_replace(sorted(in_the_way - set(ours)))
    return ours


def refuse_to_replace(paths: Iterable[Path], cause: str = "no manifest of resattn's lists it") -> None:
    for path in filter(os.path.lexists, paths):
        raise DataError(f"{path}: this file exists, and {cause}; choose another prefix, or move it away")


def _is_sidecar(path: Path) -> bool:
    """Darknet's list of classes, for one, is called `.names` too."""
    with suppress(OSError, ValueError), path.open("rb") as file:
        json.loads(file.readline())
        return True
    return False
