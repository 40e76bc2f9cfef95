"""Step one: list a folder's images in `.lst` files, line for line as MXNet does."""

import math
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from resattn.base.errors import DataError
from resattn.base.files import replace_file
from resattn.base.messages import Remarks, some
from resattn.data.images import EXTENSIONS
from resattn.data.packing.mxnet_form.review_lists import read_entries, refuse_wrong_labels, same_set
from resattn.data.packing.replacing import refuse_to_replace
from resattn.data.sources.tables.lists import ListEntry
from resattn.data.sources.tree import Folder, is_litter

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
        contents = self._contents(prefix, lines)

        first = next(iter(contents))
        earlier = [lst for lst in same_set(first) if lst not in contents]
        refuse_wrong_labels({first: list(map(_entry, lines)), **read_entries(earlier)}, root)
        _refuse_changes(contents)

        for warning in warnings:
            remarks.warn(f"{root}: {warning}")
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
        return list(contents)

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
        top = Folder(str(root))
        listed = {_entry(line).path for line in lines}
        folders = sorted({os.path.dirname(path) for path in listed})

        filled = {folder.partition("/")[0] for folder in folders}
        empty = [folder.name for folder in top.folders if folder.name not in filled] if self.recursive else []
        hidden = [name for name in folders if any(map(is_litter, name.split("/")))]
        files = top.every_file() if self.recursive else top.files
        names = (file.path.removeprefix(top.join("")) for file in files)
        unlisted = [name for name in names if name.lower().endswith(EXTENSIONS) and name not in listed]

        found = {
            "these folders have no image and get no label, which shifts the labels against a list that has them": empty,
            "these hidden folders get labels too": hidden,
            "--exts leaves out these images": unlisted,
        }
        return [f"{text} ({some(paths)})" for text, paths in found.items() if paths]

    def _contents(self, prefix: str, lines: list[str]) -> dict[Path, bytes]:
        """A list for each chunk and split."""
        size = math.ceil(len(lines) / self.chunks)
        contents = {}
        for number in range(self.chunks):
            name = f"{prefix}_{number}" if self.chunks > 1 else prefix
            chunk = lines[number * size : (number + 1) * size]
            for ending, part in self._split(chunk, size).items():
                contents[Path(f"{name}{ending}.lst")] = os.fsencode("".join(part))
        return contents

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


def _entry(line: str) -> ListEntry:
    key, label, path = line.removesuffix("\n").split("\t", 2)
    return ListEntry(0, int(key), [float(label)], path)


def _refuse_changes(contents: Mapping[Path, bytes]) -> None:
    for path, content in contents.items():
        is_there_already = path.is_file() and path.read_bytes() == content
        if not is_there_already:
            refuse_to_replace([path], "the new list differs from it")
            refuse_to_replace([path.with_suffix(".rec")], "a new list beside it would not describe it")
