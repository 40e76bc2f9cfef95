"""A packed data set, found by its prefix and checked: ours with a manifest, or anybody's without."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from data.errors import DataError
from data.images import SMALL_SIDE, Storage, open_image
from data.manifest import Manifest, read_manifest
from data.recordio import RecordFile
from data.sampling import hold_out

HELD_OUT_SHARE = 0.1
MAX_UNNAMED_CLASSES = 100_000
# What follows the prefix: MXNet's chunk number, the split, and our part number.
_SUFFIX = r"(?:_\d+)?(?:_(train|val|test))?(?:\.\d+)?\.rec"


class Split:
    """Records from one or more files, read as one sequence; or `chosen` ones among them."""

    def __init__(self, files: list[RecordFile], chosen: np.ndarray | None = None) -> None:
        self.files = files
        self.is_whole = chosen is None
        self._starts = np.cumsum([0, *map(len, files)])
        self._numbers = np.arange(self._starts[-1]) if chosen is None else chosen
        self.labels = np.concatenate([file.labels for file in files]).astype(np.int64)[self._numbers]

    def __len__(self) -> int:
        return len(self.labels)

    def locate(self, position: int) -> tuple[RecordFile, int]:
        number = self._numbers[position]
        part = np.searchsorted(self._starts, number, side="right") - 1
        return self.files[part], int(number - self._starts[part])

    def image(self, position: int) -> bytes:
        file, number = self.locate(position)
        return file.image(number)

    def spread(self, count: int) -> list[int]:
        """Up to `count` evenly spaced positions."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist()

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.labels.tobytes())
        for file in self.files:
            digest.update(file.offsets.tobytes())
        for position in self.spread(32):
            digest.update(self.image(position))
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    prefix: Path
    classes: list[str]
    splits: dict[str, Split]
    manifest: Manifest | None

    @property
    def ordered(self) -> bool:
        return self.manifest.ordered if self.manifest else True

    @property
    def storage(self) -> Storage:
        return self.manifest.storage if self.manifest else Storage()

    @property
    def uniform_size(self) -> tuple[int, ...] | None:
        """The height and width of every image, where the manifest vouches for it."""
        return tuple(self.manifest.image_size) if self.manifest and self.manifest.image_size else None

    @cached_property
    def typical_size(self) -> tuple[int, ...]:
        if self.uniform_size:
            return self.uniform_size
        split = next(iter(self.splits.values()))
        sizes = []
        for position in split.spread(64):
            try:
                sizes.append(open_image(split.image(position)).size[::-1])
            except DataError as error:
                file, number = split.locate(position)
                raise DataError(f"{file.path}: record {number}: {error}") from error
        return tuple(int(side) for side in np.median(sizes, axis=0))

    @property
    def is_small(self) -> bool:
        return min(self.typical_size) <= SMALL_SIDE

    @property
    def validation_name(self) -> str:
        return next((name for name in ("val", "test") if name in self.splits), "held-out")

    def for_training(self) -> tuple[Split, Split]:
        """The training and validation splits. A set with neither `_val` nor `_test` gives up a fixed tenth."""
        train = self.split("train")
        if self.validation_name in self.splits:
            return train, self.splits[self.validation_name]
        held = hold_out(train.labels, HELD_OUT_SHARE, seed=0)
        if not held.any():
            raise DataError(f"{self.prefix}: no validation split, and too few images of each class to hold any out")
        return Split(train.files, np.flatnonzero(~held)), Split(train.files, np.flatnonzero(held))

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise DataError(f"{self.prefix}_{name}.rec: no such split; this set has {', '.join(self.splits)}")
        return self.splits[name]


def open_dataset(name: str | Path) -> Dataset:
    prefix, manifest, paths = find_records(name)
    files = {split: [RecordFile(path) for path in parts] for split, parts in paths.items()}
    every_file = [file for parts in files.values() for file in parts]
    for file in every_file:
        check_labels(file.path, file.labels, manifest)
    splits = {split: Split(parts) for split, parts in files.items()}
    if manifest is None:
        highest = int(splits.get("train", next(iter(splits.values()))).labels.max())
        for file in every_file:  # validation may have no class beyond training's
            _check_range(file.path, file.labels, highest + 1)
        return Dataset(prefix, [str(label) for label in range(highest + 1)], splits, None)
    for split, entry in manifest.splits.items():
        if len(splits[split]) != entry.count:
            raise DataError(
                f"{paths[split][-1]}: the split has {len(splits[split])} records, "
                f"and {prefix}.json says {entry.count}; copy or pack it again"
            )
    return Dataset(prefix, manifest.classes, splits, manifest)


def find_records(name: str | Path) -> tuple[Path, Manifest | None, dict[str, list[Path]]]:
    """The prefix, manifest and `.rec` files for a prefix, or for the name of any file of the set."""
    prefix = Path(re.sub(r"((_(train|val|test))?(\.\d+)?\.(rec|idx)|\.json)$", "", str(name)))
    if (manifest_path := Path(f"{prefix}.json")).exists():
        manifest = read_manifest(manifest_path)
        listed = {split: [Path(f"{prefix}{end}") for end in entry.files] for split, entry in manifest.splits.items()}
        if missing := [path for parts in listed.values() for path in parts if not path.exists()]:
            raise DataError(f"{missing[0]}: missing, though {manifest_path} lists it; copy or pack it again")
        return prefix, manifest, listed
    found: dict[str, list[Path]] = {}
    for path in sorted(prefix.parent.glob("*.rec")):
        if (match := re.fullmatch(re.escape(prefix.name) + _SUFFIX, path.name)) and not _is_empty_pair(path):
            found.setdefault(match[1] or "", []).append(path)
    if unsplit := found.pop("", None):
        found.setdefault("train", unsplit)
    if not found:
        source = prefix.name if prefix.name in ("cifar10", "cifar100", "digits") else "SOURCE"
        raise DataError(f"{prefix}_train.rec: no such file; pack it with `python tools/im2rec.py {prefix} {source}`")
    return prefix, None, found


def _is_empty_pair(path: Path) -> bool:
    """MXNet's im2rec writes one for a list that its ratios left empty."""
    return all(each.exists() and not each.stat().st_size for each in (path, path.with_suffix(".idx")))


def check_labels(path: Path, labels: np.ndarray, manifest: Manifest | None) -> None:
    _check_range(path, labels, len(manifest.classes) if manifest else MAX_UNNAMED_CLASSES)


def _check_range(path: Path, labels: np.ndarray, classes: int) -> None:
    wrong = np.flatnonzero(~((labels >= 0) & (labels < classes) & (labels == np.floor(labels))))
    if len(wrong):
        raise DataError(
            f"{path}: record {wrong[0]} has the label {labels[wrong[0]]:g}, not a whole number from 0 to {classes - 1}"
        )
