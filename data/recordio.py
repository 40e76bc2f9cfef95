"""MXNet's RecordIO format. MXNet's and DALI's readers pass over damage in silence; this one names it.

A record is one or more frames, each a magic word, a word of kind and length, and bytes padded to
four. Its payload is a header, any extra labels, and the encoded image.
"""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from data.errors import DataError

MAGIC = struct.pack("<I", 0xCED7230A)
LARGEST_LABEL = 2**24  # float32 holds whole numbers exactly up to here
_LENGTH_BITS = 29
_INDEX_DIGITS = 18  # so that any number fits int64
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")  # number of extra labels, label, two ids
_START = np.dtype([("magic", "S4"), ("word", "<u4"), ("extra", "<u4"), ("label", "<f4")])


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
    lines = [f"{number}\t{offset}\n" for number, (offset, _) in enumerate(walk(path))]
    draft = path.with_suffix(".idx.part")
    draft.write_text("".join(lines))
    draft.replace(path.with_suffix(".idx"))
    return len(lines)


class RecordFile:
    """A `.rec` whose index and frames agree. Opening it reads the start of each record, and no image."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index_path = path.with_suffix(".idx")
        self.size = path.stat().st_size
        self._remedy = f"rebuild it with `resattn check {path} --rebuild-index`"
        self.offsets = self._read_offsets()
        self.labels = self._read_labels()

    def __len__(self) -> int:
        return len(self.offsets)

    def image(self, number: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offsets[number])
            return decode_payload(read_payload(file, number))[1]

    def _read_offsets(self) -> np.ndarray:
        if not self.index_path.exists():
            raise DataError(f"{self.index_path}: the index is missing; {self._remedy}")
        text = self.index_path.read_bytes()
        if not text.strip():
            raise DataError(f"{self.index_path}: the index lists no records; {self._remedy}")
        if not text.translate(None, b"0123456789 \t\r\n\v\f"):
            numbers = np.fromstring(text, np.int64, sep=" ")
            if len(numbers) % 2 == 0 and numbers.max() < 10**_INDEX_DIGITS:
                return np.sort(numbers[1::2])  # DALI reads in file order too
        rows = enumerate(map(bytes.split, text.splitlines()), 1)
        line = next(n for n, row in rows if row and not (len(row) == 2 and all(map(_is_number, row))))
        raise DataError(f"{self.index_path}: line {line} is not a numeric key and an offset; {self._remedy}")

    def _read_labels(self) -> np.ndarray:
        if self.offsets[0] != 0:
            raise DataError(f"{self.index_path}: the index leaves out record 0; {self._remedy}")
        ends = np.append(self.offsets[1:], self.size)
        starts = np.zeros(len(self), _START)
        inside = self.offsets <= self.size - _START.itemsize
        if inside.any():
            windows = np.lib.stride_tricks.sliding_window_view(np.memmap(self.path, mode="r"), _START.itemsize)
            starts[inside] = windows[self.offsets[inside]].view(_START)[:, 0]
        lengths = starts["word"].astype(np.int64)
        plain = (starts["magic"] == MAGIC) & (starts["extra"] == 0) & (lengths >= _HEADER.size)
        plain &= (self.offsets + 8 + lengths + -lengths % 4 == ends) & (ends <= self.size)
        labels = starts["label"].copy()
        with self.path.open("rb") as file:
            for number in np.flatnonzero(~plain):
                labels[number] = self._read_unusual_label(file, int(number), int(ends[number]))
        return labels

    def _read_unusual_label(self, file: BinaryIO, number: int, indexed_end: int) -> float:
        """The label of a record in several frames or with a label array, or else what is wrong with it."""
        file.seek(self.offsets[number])
        labels, _ = decode_payload(read_payload(file, number))
        if file.tell() != indexed_end:
            if file.tell() < indexed_end and indexed_end >= self.size:
                read_payload(file, number + 1)  # names a cut, if that is the cause
            raise DataError(f"{self.index_path}: the index is wrong after record {number}; {self._remedy}")
        if len(labels) > 1:
            raise DataError(f"{self.path}: record {number} holds {len(labels)} labels, and a classifier takes one")
        return labels[0]


def _is_number(word: bytes) -> bool:
    return word.isdigit() and len(word) <= _INDEX_DIGITS
