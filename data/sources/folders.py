"""Class folders, with or without split folders above them."""

import os
from pathlib import Path

from data.errors import DataError
from data.images import EXTENSIONS
from data.sources.source import Sample, Source, class_name, from_named_classes

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found"}
_LITTER |= {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
# Other files are tried, so that a photo in an unknown format is reported and not lost in silence.
_NOT_IMAGES = ".txt .md .csv .tsv .json .xml .yaml .html .py .ipynb .lst .xmp .aae".split()


def read_folders(root: Path) -> Source:
    folders = _split_folders(root)
    splits = {split: read_classes(folder) for split, folder in folders.items()}
    return from_named_classes(str(root), splits, (class_name(path.name) for path in _subfolders(folders["train"])))


def read_classes(folder: Path) -> list[Sample]:
    classes = _subfolders(folder)
    if not classes:
        raise DataError(f"{folder}: no class folders in it; put each class's images in a folder of that name")
    if loose := [path for path in _entries(folder) if path.is_file() and path.suffix.lower() in EXTENSIONS]:
        raise DataError(f"{loose[0]}: this image is in no class folder; move it into one, or away")
    return [Sample(path, class_name(each.name)) for each in classes for path in find_images(each)]


def find_images(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """The files at any depth that may be images, in sorted order."""
    if (real := folder.resolve()) in above:  # a link back to a parent
        return []
    found = []
    for path in _entries(folder):
        if path.is_dir():
            found += find_images(path, above | {real})
        elif path.suffix.lower() not in _NOT_IMAGES and path.name.upper() not in ("LICENSE", "README"):
            found.append(path)
    return found


def _split_folders(root: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in _subfolders(root):
        if split := _SPLITS.get(path.name.lower()):
            if split in named:
                raise DataError(f"{root}: both {named[split].name} and {path.name} look like the {split} split")
            named[split] = path
    # A set of vehicles may have a class called "train": split folders hold folders.
    if not any(_subfolders(path) for path in named.values()):
        if "train" in named and len(named) > 1:
            raise DataError(f"{named['train']}: no class folders in it; for a list of labels, give the list as SOURCE")
        return {"train": root}
    if "train" not in named:
        raise DataError(f"{root}: it has {next(iter(named.values())).name} but no train folder")
    return {split: named[split] for split in ("train", "val", "test") if split in named}


def _entries(folder: Path) -> list[Path]:
    names = sorted(name for name in os.listdir(folder) if not name.startswith(".") and name.lower() not in _LITTER)
    return [folder / name for name in names]


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]
