"""Step two: pack one `.lst` into the `.rec` of its name."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import Remarks, counted, some
from resattn.data.images import (
    Storage,
    encode,
    has_deep_pixels,
    is_turned,
    load_reshaped,
    open_image,
    read_bytes,
    store,
    upright,
)
from resattn.data.packing.replacing import refuse_to_replace
from resattn.data.records.record_writer import RecordWriter, map_in_order, publish
from resattn.data.records.recordio import encode_record
from resattn.data.sources.tables.lists import ListEntry, locate, parse_lst
from resattn.data.targets.quantities import blur_remedy


@dataclass(frozen=True)
class Encoding:
    storage: Storage
    pass_through: bool = False
    color: int = 1  # 1 for RGB, 0 for grey, -1 to keep grey and alpha
    encoding: str = ".jpg"
    pack_label: bool = False

    def pack(self, lst: Path, root: Path, processes: int, remarks: Remarks) -> tuple[Path, int]:
        """Write the list's `.rec`, and return its path and number of records.

        No manifest says whose an existing one is, so it is only ever replaced by the same bytes.
        """
        entries = list(parse_lst(lst))
        _refuse_blurred_labels(lst, [self._labels(entry) for entry in entries])
        writer, count = RecordWriter(lst.with_suffix(".rec")), 0
        earlier = _Earlier(writer.path)
        warnings: dict[str, list[str]] = defaultdict(list)
        try:
            results = map_in_order(partial(self._encode_all, root), entries, processes, lst.name)
            for entry, result in zip(entries, results, strict=True):
                if isinstance(result, str):
                    remarks.skip(str(locate(root, entry.path)), result)
                else:
                    image, warning = result
                    earlier.require_next(entry.key, self._labels(entry), image)
                    writer.write(entry.key, self._labels(entry), image)
                    if warning:
                        warnings[warning].append(entry.path)
                    count += 1
            if entries and not count:
                raise DataError(f"{lst}: none of its images could be read from {root}")
            earlier.require_end()
            publish([writer])
        except OSError as error:
            raise DataError(f"{error.filename or writer.path}: {error.strerror}") from error
        finally:
            writer.discard()
        for warning, paths in warnings.items():
            remarks.warn(f"{writer.path}: {counted(len(paths), 'image')} ({some(paths, 3)}) {warning}")
        if not self.pack_label and any(len(entry.labels) > 1 for entry in entries):
            remarks.warn(f"{lst}: only the first label of each line is stored; --pack-label stores all")
        return writer.path, count

    def _labels(self, entry: ListEntry) -> list[float]:
        return entry.labels if self.pack_label else entry.labels[:1]

    def _encode_all(self, root: Path, entries: Sequence[ListEntry]) -> list[tuple[bytes, str] | str]:
        results: list[tuple[bytes, str] | str] = []
        for entry in entries:
            try:
                original = read_bytes(locate(root, entry.path))
                results.append((self._encode(original), self._warning(original)))
            except DataError as error:
                results.append(str(error))
        return results

    def _warning(self, original: bytes) -> str:
        """How training will see a readable image otherwise than a viewer does, if at all."""
        if not self.pass_through:
            is_unscaled = not self.storage.pixel_range and has_deep_pixels(original)
            return "with more than 8 bits may turn black or white; give --pixel-range" if is_unscaled else ""
        image = open_image(original)
        causes = {
            f"in the format {image.format} cannot be decoded by DALI": image.format in ("GIF", "AVIF"),
            "with an EXIF orientation will be converted on each read, which is slow": is_turned(image),
            "with transparency, CMYK or more than 8 bits may be slow to read, or look different in training": (
                image.has_transparency_data or image.mode == "CMYK" or has_deep_pixels(original)
            ),
        }
        return next((f"{cause}; drop --pass-through" for cause, applies in causes.items() if applies), "")

    def _encode(self, original: bytes) -> bytes:
        if self.pass_through:
            upright(open_image(original))  # only to refuse a damaged file
            return original
        if self.storage.pixel_range and has_deep_pixels(original):
            original, _ = store(original, Storage(pixel_range=self.storage.pixel_range))
        image = open_image(original)
        format_holds_its_channels = self.encoding == ".png" or image.mode == "L"
        image = load_reshaped(image, self.storage, self.color == -1 and format_holds_its_channels)
        if self.color == 0:
            image = image.convert("L")
        if self.encoding == ".png":
            return encode(image, "PNG", compress_level=min(self.storage.quality, 9))
        return encode(image, "JPEG", quality=self.storage.quality)


class _Earlier:
    """The `.rec` that is there already, if any. It is read along, so that the first difference stops the work."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset, self._exists = path, 0, os.path.lexists(path)
        if not self._exists:
            refuse_to_replace([path.with_suffix(".idx")], "has no .rec")

    def require_next(self, key: int, labels: Sequence[float], image: bytes) -> None:
        if self._exists:
            record = encode_record(key, labels, image)
            with self._path.open("rb") as file:
                file.seek(self._offset)
                self._require(file.read(len(record)) == record)
            self._offset += len(record)

    def require_end(self) -> None:
        self._require(self._exists and self._path.stat().st_size == self._offset)

    def _require(self, is_same: bool) -> None:
        if not is_same:
            refuse_to_replace([self._path], f"differs from what {self._path.with_suffix('.lst')} would give")


def _refuse_blurred_labels(lst: Path, labels: Sequence[Sequence[float]]) -> None:
    for number, column in enumerate(zip(*labels, strict=False), 1):
        if remedy := blur_remedy(np.array(column)):
            raise DataError(f"{lst}: a record's float32 would blur label {number} of each line; {remedy}")
