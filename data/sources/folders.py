"""The folder reader: which folders are splits, which are classes, and which only wrap others."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.images import is_mask, open_image
from resattn.data.sources.table import SPLITS, Row
from resattn.data.sources.tree import File, Folder
from resattn.data.words import IMAGE_FOLDER_WORDS, MASK_WORDS, SPLIT_WORDS, are_batches, plain, split_in, words

PREVIEWS = 3  # so many images may lie beside a set's folders without being part of it
_NAME_AND_NUMBER = re.compile(r"(.*?[^\W\d_].*?)[\W_]*\d+\)?\.\w+")
_MASK = re.compile(rf"(.+)[-_. ](?:{'|'.join(sorted(MASK_WORDS))})(?:[-_]?\d+)?\.\w+", re.I)


@dataclass(frozen=True, eq=False)
class SourcePart:
    """A split's folder, or the only one."""

    folder: Folder
    split: str
    classes: list[Folder]  # none where the folders in it are no classes

    @property
    def has_classes(self) -> bool:
        """Two or more, which are not just batches of one set."""
        return len(self.classes) > 1 and not are_batches(each.name for each in self.classes)

    @property
    def empty_classes(self) -> list[str]:
        return [folder.name for folder in self.classes if not any(folder.images())]

    @property
    def loose(self) -> list[File]:
        return [file for file in self.folder.files if file.is_image]

    @cached_property
    def rows(self) -> list[Row]:
        """Each image, with its class if it has one."""
        if not self.classes:
            return [Row(file, (), self.split) for file in _without_masks(self.folder)]
        filled = self.folder.with_images()
        has_own_splits = not self.split and all(map(_holds_splits, filled))
        is_alphabet = all(map(_is_initial, filled))
        rows = []
        for folder in filled:
            inner_folders = folder.with_images() if has_own_splits else [folder]
            for inner in inner_folders:
                split = split_in(inner.name) if has_own_splits else self.split
                cells = (folder.name,)
                for file in _without_masks(inner):
                    if is_alphabet:
                        below_initial = file.path.removeprefix(folder.join(""))
                        cells = (os.path.dirname(below_initial),)
                    rows.append(Row(file, cells, split))
        return rows + [Row(file, (), self.split) for file in self.loose]


def class_in_name(path: str) -> tuple[str, ...]:
    """cat.12.jpg and great_dane_7.jpg carry theirs."""
    match = _NAME_AND_NUMBER.fullmatch(os.path.basename(path))
    return match.groups() if match else ()


def find_images(folder: Path) -> list[Path]:
    """The files at any depth that may be images, in sorted order."""
    return [Path(file.path) for file in Folder(str(folder)).images()]


def find_parts(top: Folder, needs_classes: bool = False) -> list[SourcePart]:
    """Training's first. With `needs_classes`, a folder is a split only if it holds folders."""
    folder = top
    while not (splits := _split_folders(folder, needs_classes)) and (inner := _wrapped(folder)):
        folder = inner
    if not splits:
        return [SourcePart(folder, "", _classes(folder))]
    parts: list[SourcePart] = []
    for each in sorted(splits, key=lambda each: SPLITS.index(split_in(each.name))):
        trained = {folder.name for part in parts if part.split == "train" for folder in part.classes}
        parts.append(_part(each, trained))
    return parts


def _part(folder: Folder, trained: Collection[str]) -> SourcePart:
    split = split_in(folder.name)
    while not any(each.name in trained for each in folder.folders) and (inner := _wrapped(folder)):
        folder = inner
    inside = folder.with_images()
    # Loaders that need a class folder make people put a test set without labels into one, called anything.
    may_be_classes = len(inside) != 1 or inside[0].name in trained or inside[0].name.isdecimal()
    is_dummy = split == "test" and not may_be_classes
    return SourcePart(folder, split, [] if is_dummy else _classes(folder))


def _classes(folder: Folder) -> list[Folder]:
    """An empty folder is a class without images. One that holds only other files is none."""
    filled = set(folder.with_images())
    if not filled:
        return []
    return [each for each in folder.folders if each in filled or not any(each.every_file())]


def _wrapped(folder: Folder) -> Folder | None:
    """The folder within that holds all the images that matter."""
    inside = folder.with_images()
    if not inside or sum(file.is_image for file in folder.files) > PREVIEWS:
        return None
    named = [each for each in inside if plain(each.name) in IMAGE_FOLDER_WORDS]
    rivals = [each for each in inside if each not in named and MASK_WORDS.isdisjoint(words(each.name))]
    if len(named) == 1 and (not rivals or named[0].with_images()):
        return named[0]
    (first, *others) = inside
    is_wrapper = first.with_images() or first.name == folder.name or split_in(first.name)
    return first if is_wrapper and not others else None


def _split_folders(folder: Folder, needs_classes: bool) -> list[Folder]:
    """A set of vehicles may have a class called train, and a laboratory's one called test_tube."""
    inside = folder.with_images()
    named = [each for each in inside if split_in(each.name)]
    deep = [each for each in named if each.with_images()]
    others = [each for each in inside if each not in named]
    if needs_classes and not deep:
        return []
    splits = {split_in(each.name) for each in named}
    if len(splits) > 1:
        is_plain = sum(plain(each.name) in SPLIT_WORDS for each in named) > 1
        return named if is_plain or len(named) >= len(others) else []
    if splits != {"train"}:
        return []
    if not others:
        return named
    is_plain_and_deep = deep and plain(deep[0].name) in SPLIT_WORDS
    others_are_deep_too = sum(bool(each.with_images()) for each in others) > 1
    return named if is_plain_and_deep and not others_are_deep_too else []


def _without_masks(folder: Folder) -> list[File]:
    """masks/ beside images/, and a_mask.png or a flat a.png beside a.jpg, belong to segmentation."""
    inside = {plain(each.name): each for each in folder.folders}
    has_images = not IMAGE_FOLDER_WORDS.isdisjoint(inside)
    mask_folders = tuple(each.join("") for name, each in inside.items() if has_images and name in MASK_WORDS)
    files = [file for file in folder.images() if not file.path.startswith(mask_folders)]
    by_stem = defaultdict(list)
    for file in files:
        by_stem[file.path.rpartition(".")[0]].append(file)
    masks = {mask for twins in by_stem.values() for mask in masks_among(twins)}
    masks |= {file for file in files if (match := _MASK.fullmatch(file.path)) and match[1] in by_stem}
    return [file for file in files if file not in masks]


def masks_among(twins: Sequence[File]) -> list[File]:
    """Of files that differ only in their extension, those that are masks of another."""
    if len(twins) < 2:
        return []
    masks, photo_sizes = {}, set()
    for file in twins:
        with suppress(DataError):  # packing reports it
            image = open_image(file.read())
            if is_mask(image):
                masks[file] = image.size
            else:
                photo_sizes.add(image.size)
    return [file for file, size in masks.items() if size in photo_sizes]


def _is_initial(folder: Folder) -> bool:
    """As where the classes are filed under their first letters: a/abbey."""
    is_letter = len(folder.name) == 1 and folder.name.isalpha()
    if not is_letter or any(each.may_be_image for each in folder.files):
        return False
    return all(re.fullmatch(rf"{folder.name}[a-z]\D+", each.name, re.I) for each in folder.folders)


def _holds_splits(folder: Folder) -> bool:
    """As where each class has its own train and test."""
    is_named = all(plain(each.name) in SPLIT_WORDS for each in folder.with_images())
    return is_named and not any(file.may_be_image for file in folder.files)
