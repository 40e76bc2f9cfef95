"""Decode a whole data set and find what would spoil a run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from resattn.base.errors import DataError
from resattn.base.progress import progress
from resattn.data.conversion import looks_different_in_dali
from resattn.data.dataset import ALL_FORMS, choose_form, open_dataset
from resattn.data.images import as_viewed, open_image
from resattn.data.records.manifest import Manifest
from resattn.data.records.record_files import find_records
from resattn.data.records.recordio import RecordFile
from resattn.data.split import Split
from resattn.data.splits.copies import copy_radius, group_copies
from resattn.data.splits.hashes import HASH_LENGTH, hash_of_pixels
from resattn.data.targets.form import TargetForm

_EXAMPLES_PER_GROUP = 10
_CHUNK = 1024  # records that Pillow and then DALI decode, while the system still has them in memory


@dataclass(frozen=True, slots=True)
class RecordRef:
    split: str
    file: RecordFile
    number: int

    def __str__(self) -> str:
        record, origin = f"{self.file.path.name} record {self.file.numbers[self.number]}", self.file.origin(self.number)
        return f"{origin} ({record})" if origin else record


def labels_conflict(same: Sequence[RecordRef]) -> bool:
    return len({record.file.values[record.number].tobytes() for record in same}) > 1


@dataclass
class Findings:
    manifest: Manifest | None
    form: TargetForm
    names: list[str]
    faults: list[str]
    splits: dict[str, Split] = field(default_factory=dict)  # their valid images, where the labels can be read
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)  # width and height
    records_by_hash: dict[bytes, list[RecordRef]] = field(default_factory=lambda: defaultdict(list))
    converted: list[RecordRef] = field(default_factory=list)  # on each read; see conversion.py

    @cached_property
    def _copies(self) -> list[list[RecordRef]]:
        """Each image with its copies."""
        hashes = np.frombuffer(b"".join(self.records_by_hash), np.int16).reshape(-1, HASH_LENGTH)
        groups: dict[int, list[RecordRef]] = defaultdict(list)
        numbers = group_copies(hashes, copy_radius(hashes, self._strata()))
        for group, records in zip(numbers, self.records_by_hash.values(), strict=True):
            groups[group] += records
        return list(groups.values())

    def _strata(self) -> np.ndarray | None:
        """Of each distinct hash, if all labels can be read."""
        if self.faults:
            return None
        values = np.stack([first.file.values[first.number] for first, *_ in self.records_by_hash.values()])
        return self.form.strata(self.form.decode(values, self.names))

    def shared_groups(self) -> dict[str, int]:
        """For the other splits, how many of their images are in a group that training has too."""
        known = self.splits["train"].group_ids if "train" in self.splits else np.zeros(0)
        others = {name: split for name, split in self.splits.items() if name != "train" and split.groups is not None}
        return {name: int(np.isin(split.group_ids, known).sum()) for name, split in others.items()}

    def duplicates(self) -> list[list[RecordRef]]:
        """Sets of copies within one split."""
        within = (
            [record for record in same if record.split == split]
            for same in self._copies
            for split in dict.fromkeys(record.split for record in same)
        )
        return [same for same in within if len(same) > 1]

    def leaks(self) -> list[list[RecordRef]]:
        """Sets of copies that training shares with another split."""
        return [same for same in self._copies if {record.split for record in same} > {"train"}]

    def examples(self, most_groups: int) -> dict[str, list[Image.Image]]:
        """Thumbnails under the titles that the kind of target gives, from the training split if that is readable."""
        split = self.splits.get("train") or next(filter(None, self.splits.values()), None)
        if not split:
            return {}
        groups = [group for group in self.form.groups(split.labels, self.names).items() if len(group[1])]
        return {
            title: [_thumbnail(split.image(position)) for position in positions[:_EXAMPLES_PER_GROUP]]
            for title, positions in groups[:most_groups]
        }

    def summaries(self) -> dict[str, dict[str, list[Any]]]:
        return {name: self.form.summary(split.labels, self.names) for name, split in self.splits.items() if split}


def inspect_records(name: str, task: str = "") -> Findings:
    prefix, manifest, paths = find_records(name)
    faults: list[str] = []
    files: dict[str, list[RecordFile]] = defaultdict(list)
    for split, parts in paths.items():
        for path in parts:
            with _collecting_errors(faults):
                file = RecordFile(path, of_many=True)
                files[split].append(file)
    if not files or (not manifest and "train" in paths and "train" not in files):
        raise DataError(faults[0])
    findings = Findings(manifest, *choose_form(prefix, manifest, files, ALL_FORMS, task), faults)
    for split, opened in files.items():
        is_valid = np.concatenate([_inspect_file(file, split, findings) for file in opened])
        grouped = bool(manifest and manifest.splits[split].grouped)
        with _collecting_errors(faults):
            whole = Split(opened, findings.form, findings.names, grouped)
            findings.splits[split] = whole.subset(np.flatnonzero(is_valid))
    if not faults:
        with _collecting_errors(faults):
            open_dataset(name, task=task)
    return findings


@contextmanager
def _collecting_errors(faults: list[str]) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        faults.append(str(error))


def _inspect_file(file: RecordFile, split: str, findings: Findings) -> np.ndarray:
    """Mark the images that both Pillow and DALI decode. DALI alone would pass a JPEG that is cut off."""
    from resattn.data.decode_errors import undecodable  # DALI is slow to load, and `check --help` needs none

    is_valid = np.zeros(len(file), bool)
    with progress(file.path.name, len(file)) as bar:
        for start in range(0, len(file), _CHUNK):
            chunk = range(start, min(start + _CHUNK, len(file)))
            converted_before = len(findings.converted)
            is_valid[chunk] = [_inspect_image(RecordRef(split, file, number), findings) for number in chunk]
            converted = {record.number for record in findings.converted[converted_before:]}
            for number in undecodable(file.image, [n for n in chunk if is_valid[n] and n not in converted]):
                findings.faults.append(f"{file.record(number)}: DALI cannot decode it; pack the set with im2rec")
                is_valid[number] = False
            bar.update(len(chunk))
    return is_valid


def _inspect_image(record: RecordRef, findings: Findings) -> bool:
    encoded = record.file.image(record.number)
    try:
        image = open_image(encoded)
        looks_different = not findings.manifest and looks_different_in_dali(image)
        image = as_viewed(image)
    except DataError as error:
        findings.faults.append(f"{record.file.record(record.number)}: {error}")
        return False
    findings.sizes[image.size] += 1
    key = hash_of_pixels(image).tobytes()
    findings.records_by_hash[key].append(record)
    if looks_different or record.file.needs_conversion[record.number]:
        findings.converted.append(record)
    return True


def _thumbnail(encoded: bytes) -> Image.Image:
    image = as_viewed(open_image(encoded))
    image.thumbnail((96, 96))
    return image
