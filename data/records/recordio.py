"""MXNet's RecordIO format. MXNet's and DALI's readers skip damage silently; this one reports it.

A record is one or more frames, each a magic word, a word of kind and length, and bytes padded to
four. Its payload is a header, any extra labels, and the encoded image.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from resattn.base.errors import DataError
from resattn.base.files import replace_file
from resattn.data.records.open_file import OpenFile
from resattn.data.records.source_names import read_origins

MAGIC = struct.pack("<I", 0xCED7230A)
LARGEST_LABEL = 2**24  # float32 holds whole numbers exactly up to here
_LENGTH_BITS = 29
_INDEX_DIGITS = 18  # so that any number fits int64
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")  # number of extra labels, label, two ids
_FEW_LABELS = 2  # a label array up to this length is read with the header, in the same pass over the file
_START = np.dtype(
    [
        ("magic", "S4"),
        ("word", "<u4"),
        ("extra", "<u4"),
        ("label", "<f4"),
        ("ids", "V16"),
        ("following", "<f4", _FEW_LABELS + 2),  # the label array, and the image's first eight bytes
    ]
)


def encode_record(key: int, labels: Sequence[float], image: bytes) -> bytes:
    if len(labels) == 1:
        payload = _HEADER.pack(0, labels[0], key, 0) + image
    else:
        payload = _HEADER.pack(len(labels), 0, key, 0) + np.array(labels, "<f4").tobytes() + image
    if len(payload) >> _LENGTH_BITS:
        raise DataError(f"record {key} is larger than the format's 512 MB; pack it with --resize")
    # An aligned magic word inside the payload is cut out, and a frame boundary stands for it.
    pieces, start, at = [], 0, payload.find(MAGIC)
    while at >= 0:
        if at % 4 == 0:
            pieces.append(payload[start:at])
            start = at + 4
        at = payload.find(MAGIC, at + 1)
    pieces.append(payload[start:])
    kinds = [_WHOLE] if len(pieces) == 1 else [_FIRST, *[_MIDDLE] * (len(pieces) - 2), _LAST]
    return b"".join(
        MAGIC + struct.pack("<I", kind << _LENGTH_BITS | len(piece)) + piece + bytes(-len(piece) % 4)
        for kind, piece in zip(kinds, pieces, strict=True)
    )


def decode_payload(payload: bytes) -> tuple[list[float], bytes]:
    """The labels and the encoded image."""
    extra, label, _, _ = _HEADER.unpack_from(payload)
    labels = np.frombuffer(payload, "<f4", extra, _HEADER.size).tolist() if extra else [label]
    return labels, payload[_HEADER.size + 4 * extra :]


def read_payload(file: BinaryIO, number: int) -> bytes:
    """Read the record at the file's position; `number` names it in errors."""
    pieces = []
    while True:
        start = file.read(8)
        if not MAGIC.startswith(start[:4]):
            raise DataError(f"{file.name}: record {number} is damaged: no record starts at byte {file.tell() - 8}")
        kind, length = divmod(int.from_bytes(start[4:], "little"), 1 << _LENGTH_BITS)
        padded = file.read(length + -length % 4)
        if len(start) < 8 or len(padded) < length + -length % 4:
            raise DataError(f"{file.name}: the file is cut off in record {number}; copy or pack it again")
        pieces.append(padded[:length])
        if kind in (_WHOLE, _LAST):
            break
    payload = MAGIC.join(pieces)
    if len(payload) < _HEADER.size + 4 * int.from_bytes(payload[:4], "little"):
        raise DataError(f"{file.name}: record {number} is damaged: it is shorter than its header")
    return payload


def walk(path: Path) -> Iterator[tuple[int, bytes]]:
    """Every record's offset and payload, without the index."""
    size = path.stat().st_size
    with path.open("rb") as file:
        number = 0
        while (offset := file.tell()) < size:
            yield offset, read_payload(file, number)
            number += 1


def rebuild_index(path: Path) -> int:
    """The keys are the records' own ids, as MXNet writes them, unless those repeat."""
    rows = [(_HEADER.unpack_from(payload)[2], offset) for offset, payload in walk(path)]
    if len({key for key, _ in rows if key < 10**_INDEX_DIGITS}) < len(rows):
        rows = [(number, offset) for number, (_, offset) in enumerate(rows)]
    replace_file(path.with_suffix(".idx"), "".join(f"{key}\t{offset}\n" for key, offset in rows).encode())
    return len(rows)


class RecordFile:
    """The images of a `.rec` whose index and frames agree. Opening it reads the start of each record, and no image."""

    def __init__(self, path: Path, of_many: bool = False) -> None:
        self.path = path
        self.index_path = path.with_suffix(".idx")
        self._remedy = f"rebuild it with `resattn check {path} --rebuild-index`"
        self.rec_file = OpenFile(path, of_many)
        self.size = self.rec_file.size
        if not self.index_path.exists():
            raise DataError(f"{self.index_path}: the index is missing; {self._remedy}")
        index = OpenFile(self.index_path)
        self.index_file = None if of_many else index  # only DALI's reader wants it again
        keys, offsets = self._parse_index(index.read(0, index.size))
        counts, labels, lengths, is_framed, following = self._read_headers(offsets)
        # InsightFace lists each class's range of keys in records without an image, the first of them under key 0.
        # An image's first label is then its class, and any others are ignored.
        is_range = (counts == 2) & (lengths == 0)
        has_ranges = is_range[keys == 0].any() and not is_range.all()
        self.numbers = np.flatnonzero(~is_range) if has_ranges else np.arange(len(keys))  # among all records
        self.keys, self.offsets, self._lengths, self._is_framed, counts, labels, following = (
            column[self.numbers] for column in (keys, offsets, lengths, is_framed, counts, labels, following)
        )
        self._starts = self.offsets + 8 + _HEADER.size + 4 * counts
        width = 1 if has_ranges else self._common_width(counts)
        if width > _FEW_LABELS:
            following = self.rec_file.gather(self._starts - 4 * width, 4 * (width + 2)).view("<f4")
        self.values = labels[:, None] if width == 1 else self._read_values(following[:, :width])
        self.needs_conversion = _needs_conversion(following, counts) & (self._lengths >= 8)
        self.is_dali_readable = not has_ranges and not self.needs_conversion.any()

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def labels(self) -> np.ndarray:
        """Each image's first label."""
        return self.values[:, 0]

    def image(self, number: int) -> bytes:
        if not self._is_framed[number]:
            return self.rec_file.read(self._starts.item(number), self._lengths.item(number))
        return self._read_framed(number)[1]

    def origin(self, number: int) -> str:
        """The image's source file, or nothing where that is unknown."""
        return self._origins[number] if self._origins else ""

    def record(self, number: int) -> str:
        """Where an image is, for the start of an error message."""
        return f"{self.path}: record {self.numbers[number]}" + (f" ({self.origin(number)})" if self._origins else "")

    @cached_property
    def _origins(self) -> list[str]:
        names = read_origins(self.path, self.keys, self.labels)
        return names if self.rec_file.is_still_at_path() else []  # after repacking they are another set's

    def _read_framed(self, number: int) -> tuple[list[float], bytes]:
        with self.rec_file.stream() as file:
            file.seek(self.offsets[number])
            return decode_payload(read_payload(file, self.numbers[number]))

    def _parse_index(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Keys and offsets in file order, in which DALI reads too."""
        if not text.strip():
            raise DataError(f"{self.index_path}: the index lists no records; {self._remedy}")
        if not text.translate(None, b"0123456789 \t\r\n\v\f"):
            numbers = np.fromstring(text, np.int64, sep=" ")
            if len(numbers) % 2 == 0 and numbers.max() < 10**_INDEX_DIGITS:
                order = np.argsort(numbers[1::2], kind="stable")
                return numbers[::2][order], numbers[1::2][order]
        rows = enumerate(map(bytes.split, text.splitlines()), 1)
        line = next(n for n, row in rows if row and not (len(row) == 2 and all(map(_is_number, row))))
        raise DataError(f"{self.index_path}: line {line} is not a numeric key and an offset; {self._remedy}")

    def _read_headers(self, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each record's label array's length, first label, image's length, whether it has frames, and `following`."""
        if offsets[0] != 0:
            raise DataError(f"{self.index_path}: the index leaves out record 0; {self._remedy}")
        ends = np.append(offsets[1:], self.size)
        starts = self.rec_file.gather(offsets, _START.itemsize).view(_START)[:, 0]
        words, counts = starts["word"].astype(np.int64), starts["extra"].astype(np.int64)
        labels = np.where(counts, starts["following"][:, 0], starts["label"])
        lengths = words - _HEADER.size - 4 * counts
        is_single_frame = (starts["magic"] == MAGIC) & (lengths >= 0) & (words >> _LENGTH_BITS == _WHOLE)
        is_single_frame &= (offsets + 8 + words + -words % 4 == ends) & (ends <= self.size)
        with self.rec_file.stream() as file:
            for number in np.flatnonzero(~is_single_frame):  # a record in several frames, or else damage
                file.seek(offsets[number])
                payload = read_payload(file, number)
                if file.tell() != ends[number]:
                    if file.tell() < ends[number] and ends[number] >= self.size:
                        read_payload(file, number + 1)  # names a cut, if that is the cause
                    raise DataError(f"{self.index_path}: the index is wrong after record {number}; {self._remedy}")
                (labels[number], *_), image = decode_payload(payload)
                counts[number], lengths[number] = _HEADER.unpack_from(payload)[0], len(image)
        return counts, labels, lengths, ~is_single_frame, starts["following"]

    def _common_width(self, counts: np.ndarray) -> int:
        widths = np.maximum(counts, 1)
        if len(odd := np.flatnonzero(widths != widths[0])):
            raise DataError(
                f"{self.path}: record {odd[0]} holds {widths[odd[0]]} labels, and record 0 holds {widths[0]}; "
                "give every line of the list equally many"
            )
        return int(widths[0])

    def _read_values(self, gathered: np.ndarray) -> np.ndarray:
        """A frame may end inside a label array, so such records are read again."""
        values = gathered.copy()
        for number in np.flatnonzero(self._is_framed):
            values[number] = self._read_framed(number)[0]
        return values


def _needs_conversion(following: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the formats that viewers show and DALI has no decoder for: GIF, and AVIF with its relatives."""
    words, rows, first = following.view("S4"), np.arange(len(counts)), np.minimum(counts, following.shape[1] - 2)
    return (words[rows, first] == b"GIF8") | (words[rows, first + 1] == b"ftyp")


def _is_number(word: bytes) -> bool:
    return word.isdigit() and len(word) <= _INDEX_DIGITS
