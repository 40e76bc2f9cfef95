"""Labels outside any one table: a file for each image, a column in the order of their names, or a list for each tag."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from resattn.base.errors import DataError
from resattn.data.sources.source import Source
from resattn.data.sources.table import Row
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.lists import read_text
from resattn.data.sources.tables.nested import parse_document, records_sheet
from resattn.data.sources.tables.sheets import has_image
from resattn.data.sources.tables.table_file import TableFile
from resattn.data.sources.tree import File
from resattn.data.targets.form import Column
from resattn.data.words import is_about_labels, split_in


def read_sidecars(source: Source, tables: Sequence[TableFile]) -> list[Listing]:
    """As in WebDataset: 0001.cls or 0001.json labels 0001.jpg, beside it or else in another folder."""
    by_path = {table.path.rpartition(".")[0]: table for table in tables}
    by_name = {table.stem: table for table in tables}
    if len(by_name) < len(tables):  # then a name alone does not tell them apart
        by_name = {}
    pairs = [
        (image, table)
        for image in source.images
        if (table := by_path.get(image.path.rpartition(".")[0]) or by_name.get(image.stem))
    ]
    if not pairs:
        raise DataError(f"{tables[0].path}: no image has this name; is --labels-from sidecars right?")
    name = source.top.join(f"*{tables[0].kind}")
    sheet = records_sheet(name, [sidecar_fields(table.file) for _, table in pairs])
    return [_listing(name, [image for image, _ in pairs], sheet.columns(), "file", [])]


def sidecar_fields(file: File) -> dict[str, Any]:
    """Without the copy of the image that labelme may embed, which would keep the whole set in memory."""
    text = read_text(file)
    value = parse_document(file.path, file.kind, text) if file.kind == ".json" else text.strip()
    fields = value if isinstance(value, dict) else {"label": value}
    fields.pop("imageData", None)
    return fields


def ordered_labels(table: TableFile, count: int) -> list[Column]:
    """The bare columns that are named like labels, have a cell for each of `count` images, and repeat a value."""
    fitting = [column for column in bare_columns(table) if len(column.cells) == count and column.has_repeats]
    return [column for column in fitting if is_about_labels(column.heading) or "truth" in column.heading.lower()]


def bare_columns(table: TableFile) -> list[Column]:
    """A text file's words as one column, or a MATLAB file's vectors that stand beside no file names."""
    with suppress(DataError):  # reading it as a table reports that
        if table.kind != ".mat":
            return [Column(table.file.name, read_text(table.uncompressed).split())]
        sheets = [sheet for sheet in table.sheets() if sheet.lines and not has_image(sheet.lines[0][1])]
        return [column for sheet in sheets for column in sheet.columns()]
    return []


def read_in_order(source: Source, tables: Sequence[TableFile], splits: Sequence[TableFile]) -> list[Listing]:
    """One column of labels in the order of the images' names. The splits' columns count those images from 1."""
    images = sorted(source.images, key=_natural_order)
    labels = ordered_labels(tables[0], len(images)) or bare_columns(tables[0])
    if len(tables) > 1 or [len(column.cells) for column in labels] != [len(images)]:
        raise DataError(f"{tables[0].path}: --labels-from order needs one column of {len(images)} labels")
    columns = [Column("label", labels[0].cells)]
    facts = [f"its rows follow the images in order, from {images[0].name}"]
    if splits:
        vectors = [column for table in splits for column in bare_columns(table) if split_in(column.heading)]
        pairs = [(cell, split_in(column.heading)) for column in vectors for cell in column.cells]
        numbers = [str(number) for number in range(1, len(images) + 1)]
        by_number = dict(pairs)
        if sorted(cell for cell, _ in pairs) != sorted(numbers):
            raise DataError(f"{splits[0].path}: it does not list images 1 to {len(images)} once each; --ignore it")
        columns.append(Column("split", [by_number[number] for number in numbers]))
        facts.append(f"that column comes from {splits[0].file.name}")
    return [_listing(tables[0].path, images, columns, "entry", facts)]


def read_tag_lists(source: Source, tables: Sequence[TableFile]) -> list[Listing]:
    """cat_train.txt and dog_train.txt, which mark the same images with 1 or -1, are two columns of one table."""
    by_split: dict[str, dict[str, Listing]] = defaultdict(dict)
    endings = (re.search(r"\*_([^*/]+)\.\w+$", pattern) for pattern in source.request.options.label_table)
    subsets = [ending[1] for ending in endings if ending]
    for table in tables:
        tag, split = tag_and_subset(table.stem, subsets)
        listing = source.required_listing(table)
        if not (tag and len(listing.columns) == 2):
            raise DataError(f"{table.path}: --labels-from lists takes files like cat_train.txt, of names and 1 or -1")
        by_split[split][tag] = listing
    listings = []
    for split, lists in by_split.items():
        first = next(iter(lists.values()))
        columns = [first.columns[0]]
        for tag, listing in lists.items():
            marks = dict(zip((row.path for row in listing.rows), listing.columns[1].cells, strict=True))
            if marks.keys() != {row.path for row in first.rows}:
                raise DataError(f"{listing.path} and {first.path} list different images; choose with --label-table")
            columns.append(Column(tag, ["1" if marks[row.path] == "1" else "0" for row in first.rows]))
        path = os.path.join(os.path.dirname(first.path), f"*_{split}.txt")
        facts = [*first.facts, "each list is a column, in which only 1 means yes"]
        listings.append(replace(first, path=path, columns=columns, split=split_in(split), numbered=False, facts=facts))
    return listings


def tag_and_subset(stem: str, subsets: Iterable[str]) -> tuple[str, str]:
    """A list's name ends in a split, or in one of `subsets`, as CVAT's `cat_default` does. Otherwise it has no tag."""
    for subset in sorted(subsets, key=len, reverse=True):
        if stem.endswith(f"_{subset}"):
            return stem.removesuffix(f"_{subset}"), subset
    tag, _, last = stem.rpartition("_")
    return (tag, last) if split_in(last) else ("", "")


def _natural_order(file: File) -> str:
    """2.jpg comes before 10.jpg."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), file.path)


def _listing(name: str, images: list[File], columns: list[Column], unit: str, facts: list[str]) -> Listing:
    files = Column("", [image.path for image in images])
    rows = [Row(image, (), listed_in=f"{name}: {unit}", line=number) for number, image in enumerate(images, 1)]
    return Listing(name, rows, [*columns, files], len(columns), facts=facts)
