"""Carry out a plan: store each image, and write the records and the manifest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import Remarks, printable
from resattn.data.images import Storage, deep_values, has_deep_pixels, open_image, store
from resattn.data.packing.plan import Plan
from resattn.data.packing.replacing import replaceable
from resattn.data.pixels import Range, extremes, range_for
from resattn.data.records.manifest import Manifest, SplitEntry
from resattn.data.records.record_writer import RecordWriter, map_in_order, publish
from resattn.data.sources.table import Stored

Result = TypeVar("Result")
_POWERS = np.arange(256)[:, None] ** np.arange(3)


class _NeedsRangeError(Exception):
    """An image of more than 8 bits has come up. Only such a set is read twice, first for its pixel range."""


@dataclass(frozen=True)
class _Packed:
    image: bytes
    size: tuple[int, int]
    moments: np.ndarray  # per channel: the pixels' count, sum and sum of squares, as exact integers


@dataclass
class Packer:
    plan: Plan
    storage: Storage
    remarks: Remarks
    processes: int = 1
    part_bytes: float | None = None
    base: str = ""  # the start of the images' paths, which their names leave out
    _unreadable: set[int] = field(default_factory=set)

    def pack(self, prefix: Path) -> Manifest:
        self._replaceable(prefix)
        try:
            return self._write(prefix)
        except _NeedsRangeError:
            self._find_pixel_range()
            return self._write(prefix)

    def dry_run(self, prefix: Path) -> Manifest:
        """Read each image's header and write nothing. The manifest has no files, size, mean or deviation."""
        self._replaceable(prefix)
        self._find_pixel_range()
        return self._manifest({})

    def _replaceable(self, prefix: Path) -> list[Path]:
        """Asked before the work, and again after it, since a file may have appeared meanwhile."""
        return replaceable(prefix, self.plan.splits, in_parts=bool(self.part_bytes))

    def _find_pixel_range(self) -> None:
        found = [each for split in self.plan.splits for _, each in self._results(split, _extremes) if each]
        if found and not self.storage.pixel_range:
            low, high = min(low for low, _ in found), max(high for _, high in found)
            black, white = range_for(low, high)
            self.storage = replace(self.storage, pixel_range=(black, white))
            self.remarks.note(
                f"Pixels: values run from {low:g} to {high:g}, so {black:g} is black and {white:g} is white; "
                "--pixel-range chooses otherwise"
            )

    def _write(self, prefix: Path) -> Manifest:
        rows, values = self.plan.table.rows, self.plan.targets.values
        named = any(row.path for row in rows)
        groups = {group: number for number, group in enumerate(dict.fromkeys(row.group for row in rows))}
        splits = {name: _SplitWriter(prefix, name, self.part_bytes) for name in self.plan.splits}
        try:
            for name, split in splits.items():
                grouped = self.plan.is_grouped(name)
                for at, packed in self._results(name, partial(_store, self.storage)):
                    sidecars: dict[str, object] = {}
                    if grouped:
                        sidecars |= {".groups": groups[rows[at].group], ".group_names": printable(rows[at].group)}
                    if named:
                        sidecars[".names"] = printable(rows[at].path.removeprefix(self.base))
                    if box := rows[at].box:
                        sidecars[".boxes"] = box.in_pixels(*packed.size)
                    split.add(values[at].tolist(), packed, sidecars)
            manifest = self._manifest(splits)
            writers = [writer for split in splits.values() for writer in split.writers]
            publish(writers, (Path(f"{prefix}.json"), manifest.to_json()), self._replaceable(prefix))
        finally:
            for split in splits.values():
                for writer in split.writers:
                    writer.discard()
        return manifest

    def _results(self, split: str, work: Callable[[bytes | np.ndarray], Result]) -> Iterator[tuple[int, Result]]:
        """The position of each readable image, and what `work` makes of it. The others are reported once."""
        rows = self.plan.table.rows
        positions = [at for at in self.plan.splits[split].tolist() if at not in self._unreadable]
        images = [rows[at].image for at in positions]
        results = map_in_order(partial(_try_each, work), images, self.processes, split, _chunk_size(images))
        with closing(results):
            for at, result in zip(positions, results, strict=True):
                if isinstance(result, str):
                    self._unreadable.add(at)
                    self.remarks.skip(rows[at].path or rows[at].place, result)
                else:
                    yield at, result

    def _manifest(self, splits: dict[str, "_SplitWriter"]) -> Manifest:
        plan = self.plan.without(list(self._unreadable))
        sizes = set().union(*(split.sizes for split in splits.values()))
        pixels, total, squares = splits["train"].moments.T if splits else np.empty((3, 0))
        mean = total / pixels
        variance = np.maximum(squares / pixels - mean**2, 0)
        entries = {}
        for name, positions in plan.splits.items():
            files = splits[name].endings() if splits else []
            entries[name] = SplitEntry(len(positions), plan.counts(name), files, plan.is_grouped(name))
        return Manifest(
            classes=plan.targets.names,
            ordered=plan.targets.ordered,
            splits=entries,
            image_size=list(sizes.pop()) if len(sizes) == 1 else None,
            mean=mean.round(4).tolist(),
            std=np.sqrt(variance).round(4).tolist(),
            storage=self.storage,
            task=plan.form.task,
        )


def _chunk_size(images: Sequence[Stored | np.ndarray]) -> int:
    """Small arrays go to the processes by the hundred, or sending them would cost more than storing them."""
    shape = getattr(images[0], "shape", None) if images else None
    if not shape:
        return 16
    in_two_megabytes = (2 << 20) // max(np.prod(shape), 1)
    return int(np.clip(in_two_megabytes, 4, 512))


def _try_each(
    work: Callable[[bytes | np.ndarray], Result], images: Sequence[Stored | np.ndarray]
) -> list[Result | str]:
    results: list[Result | str] = []
    for image in images:
        try:
            results.append(work(image if isinstance(image, np.ndarray) else image.read()))
        except DataError as error:
            results.append(str(error))
    return results


def _store(storage: Storage, original: bytes | np.ndarray) -> _Packed:
    if not storage.pixel_range and has_deep_pixels(original):
        _extremes(original)  # a damaged image is skipped, and gives no range
        raise _NeedsRangeError
    encoded, image = store(original, storage)
    counts = np.fromiter(image.histogram(), np.int64, 768).reshape(3, 256)
    return _Packed(encoded, (image.height, image.width), counts @ _POWERS)


def _extremes(original: bytes | np.ndarray) -> Range | None:
    if isinstance(original, bytes):
        open_image(original)
    if not has_deep_pixels(original):
        return None
    if found := extremes(deep_values(original)):
        return found
    raise DataError("none of its pixels is a number")


class _SplitWriter:
    """One split's files, and what the manifest says of their images."""

    def __init__(self, prefix: Path, name: str, part_bytes: float | None) -> None:
        self.prefix, self.name, self.part_bytes = prefix, name, part_bytes
        self.count = 0
        self.sizes: set[tuple[int, int]] = set()
        self.moments = np.zeros((3, 3), np.int64)
        self.writers: list[RecordWriter] = []

    def add(self, labels: Sequence[float], packed: _Packed, sidecars: dict[str, object]) -> None:
        is_full = self.writers and self.part_bytes and self.writers[-1].size >= self.part_bytes
        if is_full:
            self.writers[-1].finish()
        if is_full or not self.writers:
            part = f".{len(self.writers)}" if self.writers else ""
            self.writers.append(RecordWriter(Path(f"{self.prefix}_{self.name}{part}.rec"), sidecars))
        self.writers[-1].write(self.count, labels, packed.image, sidecars)
        self.count += 1
        self.sizes.add(packed.size)
        self.moments += packed.moments

    def endings(self) -> list[str]:
        return [writer.path.name.removeprefix(self.prefix.name) for writer in self.writers]
