"""Where else a source may hold its labels. Each lead is a sentence for a refusal, with the options that follow it."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.folders import class_in_name
from resattn.data.sources.labels.label_files import sidecar_fields
from resattn.data.sources.source import Source
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.nested import cell_value, leaf_paths, quoted, records_sheet
from resattn.data.sources.tree import File
from resattn.data.targets.form import Column
from resattn.data.words import SPLIT_WORDS, is_about_labels, split_in, words

Item = TypeVar("Item")
_SAMPLE = 500  # rows or files, spread over the source
_SIZES = frozenset(("width", "height", "points"))


def other_labels(source: Source, tables: Sequence[Listing], unread: Sequence[File]) -> list[str]:
    """`unread` has the files beside the images that were not used."""
    leads = unread_columns(tables)
    sidecars = set(source.sidecars)
    if lead := unread_sidecars([file for file in unread if file in sidecars]):
        leads.append(lead)
    if others := [file.path for file in unread if file not in sidecars]:
        leads.append(f"Not read: {some(others, 3)}; --label-table names a table of labels")
    names = [name for image in source.images for name in class_in_name(image.path)]
    if _may_be_classes(names):
        leads.append(f"--labels-from names would give {some(sorted(set(names)), 3)}")
    return leads


def unread_columns(tables: Sequence[Listing]) -> list[str]:
    """Of the first table that has any."""
    for table in tables:
        headed = [Column(column.heading or str(at), column.cells) for at, column in enumerate(table.columns, 1)]
        del headed[table.file_at]
        if fields := [field for field in _fields_like_labels(headed) if field not in table.labels]:
            return [f"Other fields of {table.path} may hold the labels: give --label-column {_one_of(fields)}"]
    return []


def unread_sidecars(files: Sequence[File]) -> str:
    if not files:
        return ""
    kind = ".json" if any(file.suffix == ".json" for file in files) else files[0].suffix
    own = [file for file in files if file.suffix == kind]
    options = f"--labels-from sidecars --label-table '*{kind}'"
    with suppress(DataError):
        records = [sidecar_fields(file) for file in _sample(own)] if kind == ".json" else []
        if fields := _fields_like_labels(records_sheet("", records).columns()):
            options += f" --label-column {_one_of(fields)}"
    named = some([file.path for file in own], 2)
    return f"The files for each image ({named}) are not read; if they hold labels and not boxes, give {options}"


def splits_as_classes(source: Source) -> str:
    """Of the first folder that seems to hold splits."""
    if source.file:
        return ""
    for folder in source.top.walk():
        names = [each.name for each in folder.with_images()]
        if not any(map(split_in, names)):
            continue
        other_words = {tuple(word for word in words(name) if word not in SPLIT_WORDS) for name in names}
        hold_folders = any(each.with_images() for each in folder.folders)
        if len(other_words) > 1 and not hold_folders:
            return f"If {some(names)} are classes and not splits, give --labels-from folders"
        break
    return ""


def _sample(items: Sequence[Item]) -> Sequence[Item]:
    return items[:: len(items) // _SAMPLE + 1]


def _fields_like_labels(columns: Sequence[Column]) -> list[str]:
    """Headings, and JMESPaths into nested cells, whose values vary and repeat. Those named like labels come first."""
    values = defaultdict(list)
    for column in columns:
        for cell in _sample(column.cells):
            value = cell_value(cell)
            is_nested = isinstance(value, dict) or (isinstance(value, list) and cell.startswith("["))
            leaves = leaf_paths(value, quoted(column.heading)) if is_nested else [(column.heading, cell)]
            for path, leaf in leaves:
                values[path].append(str(leaf))
    fields = [path for path in values if _may_be_classes(values[path]) and _SIZES.isdisjoint(words(path))]
    return sorted(fields, key=lambda path: not is_about_labels(path))


def _may_be_classes(values: Sequence[str]) -> bool:
    return 1 < len(set(values)) < len(values)


def _one_of(fields: Sequence[str]) -> str:
    quoted_fields = list(map(shlex.quote, fields))
    return quoted_fields[0] if len(fields) == 1 else f"one of {some(quoted_fields, 8)}"
