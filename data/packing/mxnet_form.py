"""The two steps of MXNet's own im2rec: a folder to `.lst` files, and each `.lst` to a `.rec`."""

import os
import random
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from resattn.base.errors import DataError
from resattn.base.files import replace_file
from resattn.base.messages import Remarks, counted, some
from resattn.data.images import (
    EXTENSIONS,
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
from resattn.data.records.record_files import of_set
from resattn.data.records.record_writer import RecordWriter, map_in_order, publish
from resattn.data.records.recordio import encode_record
from resattn.data.sources.tables.lists import ListEntry, locate, parse_lst
from resattn.data.sources.tree import Folder, is_litter
from resattn.data.targets.quantities import blur_remedy
from resattn.data.words import SPLIT_WORDS, plain, split_in

_SHUFFLE_SEED = 100  # MXNet's, so that the lists come out the same


@dataclass(frozen=True)
class ListMaker:
    recursive: bool = False
    exts: Sequence[str] = (".jpeg", ".jpg", ".png")
    no_shuffle: bool = False
    chunks: int = 1
    train_ratio: float = 1.0
    test_ratio: float = 0.0

    def write(self, prefix: str, root: Path, remarks: Remarks) -> list[Path]:
        """Write the lists, and print each folder's label as MXNet does."""
        if self.train_ratio + self.test_ratio > 1 + 1e-9:
            raise DataError("--train-ratio (1 unless given) and --test-ratio add up to more than 1")
        lines = self._lines(root)
        warnings = self._warnings(root, lines)
        if not self.no_shuffle:
            random.Random(_SHUFFLE_SEED).shuffle(lines)
        size = -(-len(lines) // self.chunks)
        lists = {
            Path(f"{prefix}{f'_{number}' if self.chunks > 1 else ''}{ending}.lst"): part
            for number in range(self.chunks)
            for ending, part in self._split(lines[number * size : (number + 1) * size], size).items()
        }
        rows = [line[:-1].split("\t", 2) for line in lines]
        first = next(iter(lists))
        entries = {first: [ListEntry(0, int(key), [float(label)], path) for key, label, path in rows]}
        _refuse_wrong_labels(entries | _entries([lst for lst in _same_set(first) if lst not in lists]), root)
        contents = {path: os.fsencode("".join(part)) for path, part in lists.items()}
        for path, content in contents.items():
            if not (path.is_file() and path.read_bytes() == content):
                refuse_to_replace([path], "the new list differs from it")
                refuse_to_replace([path.with_suffix(".rec")], "a new list beside it would not describe it")
        for warning in warnings:
            remarks.warn(f"{root}: {warning}")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
        return list(lists)

    def _lines(self, root: Path) -> list[str]:
        lines: list[str] = []
        label = 0
        for folder, below, names in os.walk(root, followlinks=True):
            below[:] = sorted(below) if self.recursive else []
            images = [Path(folder, name) for name in sorted(names) if Path(name).suffix.lower() in self.exts]
            for path in images:
                lines.append(f"{len(lines)}\t{label:f}\t{path.relative_to(root)}\n")
            if images and self.recursive:
                print(Path(folder).relative_to(root), label)
                label += 1
        if not lines:
            hint = "" if self.recursive else "; add --recursive for class folders"
            raise DataError(f"{root}: no file ends in {', '.join(self.exts)}{hint}")
        return lines

    def _warnings(self, root: Path, lines: Sequence[str]) -> list[str]:
        """What MXNet's way of listing gets wrong without a word."""
        listed = {line.split("\t", 2)[2][:-1] for line in lines}
        folders = sorted({os.path.dirname(path) for path in listed})
        top = Folder(str(root))
        filled = {folder.partition("/")[0] for folder in folders}
        files = (file.path.removeprefix(top.join("")) for file in (top.every_file() if self.recursive else top.files))
        found = {
            "these folders have no image and get no label, which shifts the labels against a list that has them": [
                folder.name for folder in top.folders if self.recursive and folder.name not in filled
            ],
            "these hidden folders get labels too": [name for name in folders if any(map(is_litter, name.split("/")))],
            "--exts leaves out these images": [
                name for name in files if name.lower().endswith(EXTENSIONS) and name not in listed
            ],
        }
        return [f"{text} ({some(names)})" for text, names in found.items() if names]

    def _split(self, lines: list[str], size: int) -> dict[str, list[str]]:
        if self.train_ratio == 1:
            return {"": lines}
        tests = int(size * self.test_ratio)
        trained = tests + int(size * self.train_ratio)
        parts = {"_train": lines[tests:trained]}
        if self.test_ratio:
            parts["_test"] = lines[:tests]
        if self.train_ratio + self.test_ratio < 1:
            parts["_val"] = lines[trained:]
        return parts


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
                    earlier.require_next(entry.key, self._labels(entry), result[0])
                    writer.write(entry.key, self._labels(entry), result[0])
                    warnings[result[1]].append(entry.path)
                    count += 1
            if entries and not count:
                raise DataError(f"{lst}: none of its images could be read from {root}")
            earlier.require_end()
            publish([writer])
        except OSError as error:
            raise DataError(f"{error.filename or writer.path}: {error.strerror}") from error
        finally:
            writer.discard()
        for warning in filter(None, warnings):
            remarks.warn(
                f"{writer.path}: {counted(len(warnings[warning]), 'image')} ({some(warnings[warning], 3)}) {warning}"
            )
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
        image = load_reshaped(image, self.storage, self.color == -1 and (self.encoding == ".png" or image.mode == "L"))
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


def existing_lists(prefix: str, remarks: Remarks) -> list[Path]:
    """The lists of this set, or every list in PREFIX if that is a folder. MXNet would take all `PREFIX*.lst`."""
    path = Path(prefix)
    if path.is_dir():
        return sorted(path.glob("*.lst"))
    alike = sorted(found for found in path.parent.glob("*.lst") if found.name.startswith(path.name))
    own = of_set(alike, path.name)
    if others := [str(found) for found in alike if found not in own]:
        remarks.note(
            f"Left alone as another set's: {some(others)}. To pack a list, give its name without .lst as PREFIX"
        )
    return own


def review_lists(lists: Sequence[Path], root: Path, remarks: Remarks) -> None:
    """Refuse lists whose labels are known to be wrong, and warn of those that can hardly be meant."""
    entries = _entries([*lists, *_same_set(lists[0])])
    _refuse_wrong_labels(entries, root)
    labels = {tuple(entry.labels) for lst in lists for entry in entries.get(lst, [])}
    if len(labels) == 1:
        advice = "put each class's images in a folder, and list them with --recursive"
        remarks.warn(f"{lists[0]}: every label is {min(labels)[0]:g}, so there is nothing to learn; {advice}")
    if hidden := [lst for lst in lists if lst.name.startswith(".")]:
        remarks.warn(f"{hidden[0]} and its .rec are hidden files; end PREFIX with a name, as in {hidden[0].parent}/set")


def _set_name(lst: Path) -> str:
    return "_".join(word for word in re.split(r"[_.-]", lst.stem) if not split_in(word))


def _same_set(lst: Path) -> list[Path]:
    """The lists beside it whose names differ only in the split."""
    return [each for each in sorted(lst.parent.glob("*.lst")) if _set_name(each) == _set_name(lst)]


def _entries(lists: Sequence[Path]) -> dict[Path, list[ListEntry]]:
    entries = {}
    for lst in dict.fromkeys(lists):
        with suppress(DataError):  # a damaged list is refused when it is packed
            entries[lst] = list(parse_lst(lst))
    return entries


def _refuse_wrong_labels(entries: Mapping[Path, Sequence[ListEntry]], root: Path) -> None:
    """Where each folder has one label, a class folder must have the same one in every list and split folder."""
    labels: dict[tuple[Path, str], set[float]] = defaultdict(set)
    for lst, own in entries.items():
        for entry in own:
            labels[lst, os.path.dirname(entry.path)].add(entry.labels[0])
    if any(len(found) > 1 for found in labels.values()):
        return
    seen: dict[tuple[str, ...], tuple[Path, str]] = {}
    for lst, folder in labels:
        *above, last = folder.split("/")
        names = [name for name in above if not split_in(name)] + ([] if plain(last) in SPLIT_WORDS else [last])
        other, other_folder = seen.setdefault(tuple(names), (lst, folder))
        if labels[other, other_folder] == labels[lst, folder]:
            continue
        sources = [str(root)]
        if folder == other_folder:
            cause = f"{other} and {lst} give {folder} different labels, since one of them lacks a class folder"
            roots = {split_in(each.stem) or "train": _root_of(entries[each], root) for each in (other, lst)}
            sources = [roots.pop("train", "TRAIN"), *(word for name in roots for word in (f"--{name}", roots[name]))]
        else:
            cause = f"{root}: {other_folder} and {folder} would get different labels, and differ only in their split"
        command = shlex.join(["resattn", "im2rec", str(lst.with_name(_set_name(lst) or "set")), *sources])
        raise DataError(f"{cause}; delete this set's .lst files, if any, and run `{command}`")


def _root_of(entries: Sequence[ListEntry], root: Path) -> str:
    """The folder that a list was made from: this root, or one beside it."""
    folders = [root, *sorted(root.parent.iterdir())]
    return next((str(each) for each in folders if all(locate(each, e.path).exists() for e in entries)), "FOLDER")
