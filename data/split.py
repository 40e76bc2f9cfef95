"""One split of a packed set: the images of one or more record files as one sequence, with their labels."""

import copy
import hashlib
import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate

import numpy as np

from resattn.base.errors import DataError
from resattn.data.conversion import convert_for_dali, file_looks_different_in_dali
from resattn.data.records.recordio import RecordFile
from resattn.data.scan import scan_images
from resattn.data.targets.form import TargetError, TargetForm


class Split:
    def __init__(
        self,
        files: list[RecordFile],
        form: TargetForm,
        names: Sequence[str],
        grouped: bool = False,
        has_originals: bool = False,
        set_name: str = "",
    ) -> None:
        """With `has_originals`, the records may hold files that look different in DALI than in a viewer.

        `set_name` tells this set's groups from those of others, if they have only numbers.
        """
        self.files, self.form, self._names = files, form, names
        self.is_whole, self.has_originals = True, has_originals
        self._starts = list(accumulate(map(len, files), initial=0))
        self._numbers = np.arange(self._starts[-1])
        with naming_records(files):
            self.labels = self.decode(join_values(files))
        self._groups = np.concatenate(list(map(_read_groups, files))) if grouped else None
        self._group_ids = np.concatenate([_read_group_ids(file, set_name) for file in files]) if grouped else None
        self.hashes: np.ndarray | None = None  # perceptual ones, once they are known
        self._looks_different: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, positions: np.ndarray) -> "Split":
        subset = copy.copy(self)
        subset.is_whole, subset._numbers, subset.labels = False, self._numbers[positions], self.labels[positions]
        subset.hashes = None if self.hashes is None else self.hashes[positions]
        subset._looks_different = None if self._looks_different is None else self._looks_different[positions]
        return subset

    def with_hashes(self, hashes: np.ndarray, looks_different: np.ndarray | None = None) -> "Split":
        hashed = copy.copy(self)
        hashed.hashes = hashes
        if looks_different is not None:
            hashed._looks_different = looks_different
        return hashed

    def without_conversion(self) -> "Split":
        """DALI then decodes whatever it can in its own way."""
        unconverted = copy.copy(self)
        unconverted.has_originals = False
        return unconverted

    def _mask_of_different(self) -> np.ndarray:
        """Where hashing has not found it already, this reads each image's header once."""
        if self._looks_different is None:
            rows = scan_images(self, "headers", lambda encoded: [file_looks_different_in_dali(encoded)], width=1)
            self._looks_different = rows[:, 0] != 0
        return self._looks_different

    @property
    def strata(self) -> np.ndarray:
        """The integer to stratify each image by: its class, or what stands in for one with this kind of target."""
        return self.form.strata(self.labels)

    @property
    def groups(self) -> np.ndarray | None:
        """A number for each image's group, if the set was packed with `--group-column`."""
        return None if self._groups is None else self._groups[self._numbers]

    @property
    def group_ids(self) -> np.ndarray:
        """A hash of the name of each image's group, which is the same in any set. 0 without groups."""
        return np.zeros(len(self), np.int64) if self._group_ids is None else self._group_ids[self._numbers]

    @property
    def is_dali_readable(self) -> bool:
        """Whether DALI's reader gives exactly this split. In DALI 1.34 it cannot go on from one file to the next."""
        if not (self.is_whole and len(self.files) == 1 and self.files[0].is_dali_readable):
            return False
        return not (self.has_originals and self._mask_of_different().any())

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Some records' values in the form of `labels`."""
        return self.form.decode(values, self._names)

    def locate(self, position: int) -> tuple[RecordFile, int]:
        number = self._numbers.item(position)
        part = bisect_right(self._starts, number) - 1
        return self.files[part], number - self._starts[part]

    def image(self, position: int) -> bytes:
        """As it is stored."""
        file, number = self.locate(position)
        return file.image(number)

    def image_for_dali(self, position: int) -> bytes:
        """As it is stored, or converted if DALI lacks the format or would show it differently than a viewer."""
        file, number = self.locate(position)
        encoded = file.image(number)
        looks_different = self.has_originals and self._mask_of_different()[position]
        try:
            return convert_for_dali(encoded) if file.needs_conversion[number] or looks_different else encoded
        except DataError as error:
            raise DataError(f"{file.record(number)}: {error}; pack the set again without it") from error

    def name(self, position: int) -> str:
        """The image's source file where that is known, or else its record."""
        file, number = self.locate(position)
        return file.origin(number) or f"{file.path.name} record {file.numbers[number]}"

    def spread(self, count: int) -> list[int]:
        """Up to `count` evenly spaced positions."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist()

    def fingerprint(self) -> str:
        """Quick: the labels, the records' sizes and 32 images. Checkpoints store it, so it must never change."""
        digest = hashlib.sha256(self.labels.tobytes())
        for file in self.files:
            digest.update(file.offsets.tobytes())
        for position in self.spread(32):
            digest.update(self.image(position))
        return digest.hexdigest()[:16]

    def version(self) -> str:
        """Quick, and only for caches on this host: it changes whenever one of the files is written or replaced."""
        files = repr([file.rec_file.version for file in self.files]) + self.fingerprint()
        return hashlib.sha256(files.encode() + self._numbers.tobytes()).hexdigest()[:32]

    def digest(self) -> str:
        """Of every byte of the records. Slow for a new file, but safe on any thread."""
        digest = hashlib.sha256(self._numbers.tobytes())
        for file in self.files:
            digest.update(file.rec_file.digest().encode())
        return digest.hexdigest()[:32]


def _read_groups(file: RecordFile) -> np.ndarray:
    path = file.path.with_suffix(".groups")
    with suppress(OSError, ValueError, OverflowError):
        groups = np.array(path.read_bytes().split(), np.int64)
        if len(groups) == len(file) and file.rec_file.is_still_at_path():
            return groups
    raise DataError(f"{path}: missing, or without a number for each record of {file.path.name}; copy or pack it again")


def group_id(name: str) -> int:
    """Positive, and the same in any letter case. Checkpoints store these, so it must never change."""
    digest = hashlib.blake2b(json.dumps(name.casefold()).encode(), digest_size=7).digest()
    return 1 + int.from_bytes(digest, "little")


def _read_group_ids(file: RecordFile, set_name: str) -> np.ndarray:
    """Sets that release 2.1 or an earlier one packed have no names for their groups."""
    with suppress(OSError, ValueError):
        names = list(map(json.loads, file.path.with_suffix(".group_names").read_bytes().splitlines()))
        if len(names) == len(file):
            return np.array(list(map(group_id, names)))
    return np.array([group_id(f"{set_name} {number}") for number in _read_groups(file).tolist()])


@contextmanager
def naming_records(files: Sequence[RecordFile], advice: str = "") -> Iterator[None]:
    """Turn a row of `join_values(files)` in an error into its record."""
    try:
        yield
    except TargetError as error:
        row = error.row
        for file in files:
            if row < len(file):
                raise DataError(f"{file.record(row)} {error}{advice}") from error
            row -= len(file)
        raise


def join_values(files: Sequence[RecordFile]) -> np.ndarray:
    """[images, labels in a record]"""
    first = files[0]
    for file in files:
        if file.values.shape[1] != first.values.shape[1]:
            raise DataError(
                f"{file.path}: its records hold {file.values.shape[1]} labels, "
                f"and those of {first.path} hold {first.values.shape[1]}; pack both from lists of one form"
            )
    return np.concatenate([file.values for file in files]) if len(files) > 1 else first.values
