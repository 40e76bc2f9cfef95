"""Pack a source into records and a manifest."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from data.errors import DataError
from data.images import Storage, read_bytes, store
from data.manifest import Manifest, SplitEntry, read_manifest
from data.sources.source import Sample, Source
from data.writing import RecordWriter, map_in_order, publish

_POWERS = np.arange(256)[:, None] ** np.arange(3)


@dataclass(frozen=True)
class Packer:
    storage: Storage = field(default_factory=Storage)
    seed: int = 0
    processes: int = 1
    part_bytes: int = 4 << 30
    skip: Callable[[str], None] = print  # is told of each unreadable file, and may raise

    def pack(self, source: Source, prefix: Path) -> Manifest:
        earlier = _packed_before(prefix)
        splits = {name: _SplitWriter(prefix, name, source.classes, self.part_bytes) for name in source.splits}
        try:
            for name, samples in source.splits.items():
                if name == "train":
                    samples = random.Random(self.seed).sample(samples, len(samples))
                self._fill(splits[name], samples)
            manifest = self._describe(source, splits)
            writers = [writer for split in splits.values() for writer in split.writers]
            publish(writers, (Path(f"{prefix}.json"), manifest.to_json()))
        except OSError as error:
            raise DataError(f"{error.filename or prefix}: {error.strerror}") from error
        finally:
            for split in splits.values():
                for writer in split.writers:
                    writer.discard()
        for path in earlier - {writer.path for writer in writers}:
            path.with_suffix(".idx").unlink(missing_ok=True)
            path.unlink(missing_ok=True)
        return manifest

    def _fill(self, split: "_SplitWriter", samples: list[Sample]) -> None:
        chunk = 512 if isinstance(samples[0].image, np.ndarray) else 16
        results = map_in_order(partial(_store_all, self.storage), samples, self.processes, split.name, chunk)
        for sample, result in zip(samples, results, strict=True):
            if isinstance(result, _Stored):
                split.add(sample.label, result)
            else:
                self.skip(f"{sample.image}: {result}")

    def _describe(self, source: Source, splits: dict[str, "_SplitWriter"]) -> Manifest:
        train = splits["train"]
        for name, split in splits.items():
            if not split.count:
                raise DataError(f"{source.name}: no image of the {name} split could be read")
            for label, count in split.class_counts.items():
                if count and not train.class_counts[label]:
                    raise DataError(
                        f"{source.name}: the {name} split has {label!r}, and training no readable image of it"
                    )
        sizes = set().union(*(split.sizes for split in splits.values()))
        pixels, total, squares = train.moments.T
        mean = total / pixels
        return Manifest(
            classes=source.classes,
            ordered=source.ordered,
            splits={name: split.entry() for name, split in splits.items()},
            image_size=list(sizes.pop()) if len(sizes) == 1 else None,
            mean=mean.round(4).tolist(),
            std=np.sqrt(np.maximum(squares / pixels - mean**2, 0)).round(4).tolist(),
            storage=self.storage,
        )


@dataclass(frozen=True)
class _Stored:
    image: bytes
    size: tuple[int, int]
    moments: np.ndarray  # per channel: the pixels' count, sum and sum of squares, as exact integers


def _store_all(storage: Storage, samples: Sequence[Sample]) -> list[_Stored | str]:
    results: list[_Stored | str] = []
    for sample in samples:
        try:
            encoded, image = store(
                read_bytes(sample.image) if isinstance(sample.image, Path) else sample.image, storage
            )
        except DataError as error:
            results.append(str(error))
        else:
            counts = np.fromiter(image.histogram(), np.int64, 768).reshape(3, 256)
            results.append(_Stored(encoded, (image.height, image.width), counts @ _POWERS))
    return results


class _SplitWriter:
    """One split's files, and what the manifest says of them."""

    def __init__(self, prefix: Path, name: str, classes: list[str], part_bytes: int) -> None:
        self.prefix, self.name, self.part_bytes = prefix, name, part_bytes
        self.numbers = {label: number for number, label in enumerate(classes)}
        self.class_counts = dict.fromkeys(classes, 0)
        self.count = 0
        self.sizes: set[tuple[int, int]] = set()
        self.moments = np.zeros((3, 3), np.int64)
        self.writers: list[RecordWriter] = []

    def add(self, label: str, stored: _Stored) -> None:
        if not self.writers or self.writers[-1].size >= self.part_bytes:
            if self.writers:
                self.writers[-1].finish()
            part = f".{len(self.writers)}" if self.writers else ""
            self.writers.append(RecordWriter(Path(f"{self.prefix}_{self.name}{part}.rec")))
        self.writers[-1].write(self.count, [self.numbers[label]], stored.image)
        self.count += 1
        self.class_counts[label] += 1
        self.sizes.add(stored.size)
        self.moments += stored.moments

    def entry(self) -> SplitEntry:
        endings = [writer.path.name.removeprefix(self.prefix.name) for writer in self.writers]
        return SplitEntry(self.count, list(self.class_counts.values()), endings)


def _packed_before(prefix: Path) -> set[Path]:
    """The records of the set that this one replaces. Another program's JSON file is not overwritten."""
    with suppress(FileNotFoundError):
        splits = read_manifest(Path(f"{prefix}.json")).splits
        return {Path(f"{prefix}{ending}") for entry in splits.values() for ending in entry.files}
    return set()
