"""Files of class names, and numbered or coded labels renamed by them."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import Table
from resattn.data.sources.tables.lists import filled_lines, read_text
from resattn.data.sources.tables.sheets import DOCUMENTS, SHEETS, WORKBOOKS
from resattn.data.sources.tables.table_file import TableFile
from resattn.data.sources.tree import File
from resattn.data.targets.class_names import names_for, off_by_one_warnings
from resattn.data.targets.form import MISSING, UNKNOWN, TagList, placeholders


def name_lines(table: TableFile) -> list[str]:
    """The lines of a file of class names. Other formats are brought into that form."""
    if table.kind not in (*DOCUMENTS, *WORKBOOKS, ".mat", ".parquet"):
        lines = [line for _, line in filled_lines(read_text(table.uncompressed))]
        return _numbered(lines) if table.file.name == "synsets.txt" else lines
    sheets = list(table.sheets())
    return ["\t".join(cells) for _, cells in sheets[-1].lines] if sheets else []


def _numbered(synsets: list[str]) -> list[str]:
    """CVAT writes bare names in order, whatever digits they hold. ImageNet's own file has WordNet's ids."""
    if all(re.match(r"n\d{8}\b", line) for line in synsets):
        return synsets
    return [f"{number} {name}" for number, name in enumerate(synsets)]


def class_order(request: ReadRequest) -> list[str]:
    """The names or lines that `--classes` gives."""
    classes = request.options.classes
    if isinstance(classes, Path) or (isinstance(classes, str) and os.path.isfile(classes)):
        if lines := name_lines(TableFile(File(str(classes)), request)):
            return lines
        raise DataError(f"{classes}: it names no class")
    names = classes.split(",") if isinstance(classes, str) else classes or []
    if len(names) == 1 and File(names[0]).kind in SHEETS:
        raise DataError(f"{names[0]}: no such file for --classes")
    return [name.strip() for name in names if name.strip()]


def with_names(table: Table, candidates: Mapping[str, list[str]], request: ReadRequest) -> Table:
    """`candidates` has each file's lines. Unless `--name-table` chose one, classes are renamed only from numbers."""
    is_chosen = bool(request.options.name_table)
    is_tags = request.form.allows_several_labels
    cells = []
    if candidates and len(table.headings) == 1:
        cells = [_as_list(row.cells[0], is_tags) for row in table.rows]
    labels = {label for cell in cells for label in cell.mentioned} - MISSING
    unlabelled = placeholders(labels)
    labels -= unlabelled
    may_be_renamed = is_chosen or is_tags or all(map(str.isdecimal, labels))
    if not may_be_renamed:
        labels = set()

    fitting = _fitting_names(labels, candidates, request)
    if is_chosen and candidates and not fitting:
        several = sorted(label for label in labels if re.fullmatch(r"\d+( \d+)+", label))
        remedy = f"if {several[0]!r} is several tags, give --task multilabel" if several else "is --name-table right?"
        raise DataError(f"{next(iter(candidates))}: it lacks names for labels of {table.name}; {remedy}")
    unfit = [path for path in candidates if path not in fitting]
    request.remarks.leave_out("list", "of names that fit no labels", unfit)
    if not fitting:
        return table
    disagree = len({tuple(names.items()) for names in fitting.values()}) > 1
    if disagree:
        request.remarks.note(f"Names: none, since {' and '.join(fitting)} all fit; choose one with --name-table")
        return table

    path, names = next(iter(fitting.items()))
    first = next(iter(names))
    request.remarks.note(f"Names: from {path}, where {first} is {names[first]}")
    for warning in off_by_one_warnings(labels, candidates[path]):
        request.remarks.warn(f"{path}: {warning}")
    blank = (MISSING - {""}) | unlabelled
    if is_tags:  # among them, -1 is padding
        blank -= {"-1"}
    renamed = [UNKNOWN if cell in blank else cell.renamed(names) for cell in cells]
    rows = [row._replace(cells=(cell,)) for row, cell in zip(table.rows, renamed, strict=True)]
    return replace(table, rows=rows, declared=list(names.values()), keeps_order=True, numbered=False)


def _fitting_names(
    labels: set[str], candidates: Mapping[str, list[str]], request: ReadRequest
) -> dict[str, dict[str, str]]:
    """Each label's name, from each file that has them all."""
    fitting = {}
    for path, lines in candidates.items():
        try:
            names = names_for(labels, lines, drops_unused_codes=request.form.allows_several_labels)
        except DataError as error:
            raise DataError(f"{path}: {error}") from error
        if names and request.takes(list(names.values())):
            fitting[path] = names
    return fitting


def _as_list(cell: str, is_tags: bool) -> TagList:
    if isinstance(cell, TagList):
        return cell
    labels = re.split(r"[\s|;,]+", cell.strip("[]")) if is_tags else [cell]
    return TagList(re.sub(r"^(-?\d+)\.0+$", r"\1", label.strip("'\"")) for label in labels if label)
