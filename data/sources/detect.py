"""Tell what kind of source a name is, and read it."""

from pathlib import Path

from data.errors import DataError
from data.sources.cifar import cifar_folder, read_cifar
from data.sources.folders import read_classes, read_folders
from data.sources.lists import read_caffe_list, read_lst
from data.sources.named import NAMES, read_named
from data.sources.source import Sample, Source, from_named_classes
from data.sources.table import Columns, read_table

_TABLES = (".csv", ".tsv")
_LISTS = (*_TABLES, ".lst", ".txt", ".list", "")


def read_source(
    name: str,
    downloads: Path,
    others: dict[str, Path] | None = None,
    root: Path | None = None,
    columns: Columns = Columns(),  # noqa: B008 (frozen)
) -> Source:
    """`others` adds splits from lists or class folders of their own; `root` is where listed paths start."""
    path = Path(name)
    parts = {"train": path, **(others or {})}
    if columns != Columns() and not any(part.suffix.lower() in _TABLES for part in parts.values()):
        raise DataError(f"{name}: only a .csv or .tsv has columns to choose")
    if root and not any(map(_is_list, parts.values())):
        raise DataError(f"{name}: --root is for lists of files, and this is none")
    if others or _is_list(path):
        return from_named_classes(name, {split: _read_split(part, root, columns) for split, part in parts.items()})
    if path.is_dir():
        return read_cifar(found) if (found := cifar_folder(path)) else read_folders(path)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{name}: save the sheet as CSV (UTF-8)")
    if path.is_file():
        return read_cifar(path)
    if (known := name.lower().replace("-", "")) in NAMES:
        return read_named(known, downloads)
    raise DataError(f"{name}: no such file or folder, and not one of {', '.join(NAMES)}")


def _is_list(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in _LISTS


def _read_split(path: Path, root: Path | None, columns: Columns) -> list[Sample]:
    if path.is_dir():
        return read_classes(path)
    if not _is_list(path):
        raise DataError(f"{path}: with --val or --test, each split is a list or a folder of class folders")
    if path.suffix.lower() in _TABLES:
        return read_table(path, root or path.parent, columns)
    return (read_lst if path.suffix.lower() == ".lst" else read_caffe_list)(path, root or path.parent)
