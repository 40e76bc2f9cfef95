"""Decode a whole data set and find what would spoil a run."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from data.dataset import check_labels, find_records, open_dataset
from data.errors import DataError
from data.images import as_viewed, open_image
from data.manifest import Manifest
from data.recordio import RecordFile, decode_payload, walk

_EXAMPLES_PER_CLASS = 10


@dataclass(frozen=True)
class Place:
    split: str
    path: Path
    number: int

    def __str__(self) -> str:
        return f"{self.path.name} record {self.number}"


@dataclass
class Findings:
    manifest: Manifest | None
    class_counts: dict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)  # width and height
    faults: list[str] = field(default_factory=list)
    places: dict[bytes, list[Place]] = field(default_factory=lambda: defaultdict(list))  # by a digest of the pixels
    examples: dict[int, list[Image.Image]] = field(default_factory=lambda: defaultdict(list))

    def class_name(self, label: int) -> str:
        return self.manifest.classes[label] if self.manifest else str(label)

    def duplicates(self) -> list[list[Place]]:
        """Sets of equal images within one split."""
        within = ([p for p in same if p.split == split] for same in self.places.values() for split in self.class_counts)
        return [same for same in within if len(same) > 1]

    def leaks(self) -> list[list[Place]]:
        """Sets of equal images that training shares with another split."""
        return [same for same in self.places.values() if {place.split for place in same} > {"train"}]


def inspect_records(name: str) -> Findings:
    _, manifest, paths = find_records(name)
    findings = Findings(manifest)
    for split, parts in paths.items():
        for path in parts:
            try:
                _inspect_file(path, split, findings)
                check_labels(path, RecordFile(path).labels, manifest)
            except DataError as error:
                findings.faults.append(str(error))
    if not findings.faults:
        try:
            open_dataset(name)
        except DataError as error:
            findings.faults.append(str(error))
    return findings


def _inspect_file(path: Path, split: str, findings: Findings) -> None:
    limit = len(findings.manifest.classes) if findings.manifest else np.inf
    for number, (_, payload) in enumerate(tqdm(walk(path), path.name, unit=" images", disable=None, leave=False)):
        labels, encoded = decode_payload(payload)
        try:
            image = as_viewed(open_image(encoded))
        except DataError as error:
            findings.faults.append(f"{path}: record {number}: {error}")
            continue
        findings.sizes[image.size] += 1
        digest = hashlib.blake2b(repr(image.size).encode() + image.tobytes(), digest_size=16).digest()
        findings.places[digest].append(Place(split, path, number))
        if 0 <= labels[0] < limit:
            findings.class_counts[split][int(labels[0])] += 1
            if len(shown := findings.examples[int(labels[0])]) < _EXAMPLES_PER_CLASS:
                image.thumbnail((96, 96))
                shown.append(image)
