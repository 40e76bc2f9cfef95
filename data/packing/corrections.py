"""`--corrections`: relabel or drop images as an edited copy of `audit`'s CSV says. The source is only read."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import counted, some
from resattn.data.packing.corrected_files import ImageNames
from resattn.data.packing.plan import Plan
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import Row
from resattn.data.sources.tables.lists import read_text
from resattn.data.sources.tables.sheets import SEPARATED, Line, Sheet, separated_sheets
from resattn.data.sources.tables.table_file import table_files
from resattn.data.sources.tree import File
from resattn.data.words import plain


class _Correction(NamedTuple):
    place: str  # "suspects.csv: line 3"
    file: str
    split: str
    label: str


def with_corrections(plan: Plan, paths: Sequence[str], base: str, request: ReadRequest) -> Plan:
    """A later file wins. `base` is the start of the images' paths, which the records' names leave out."""
    source = plan.table.name
    for path in paths:
        is_inside = os.path.isdir(source) and Path(path).resolve().is_relative_to(Path(source).resolve())
        if is_inside:
            raise DataError(f"{path}: inside {source} it could be read as the labels; move it out")
    for path in paths:
        plan = _apply(plan, path, base, request)
    return plan


def _apply(plan: Plan, path: str, base: str, request: ReadRequest) -> Plan:
    rows = plan.table.rows
    if not any(row.path for row in rows):
        raise DataError(f"{path}: the images of {plan.table.name} have no file names, so it cannot correct them")
    names = ImageNames(rows, base, os.fspath(request.options.root or ""))
    corrections = _read(path, names, request)
    changes = _changes(plan, corrections, names)

    absent = [correction.file for correction in corrections if not names.find(correction.file)]
    if absent and len(absent) == len(corrections):
        raise DataError(f"{path}: {plan.table.name} has none of its files, such as {absent[0]}; is it the same source?")
    if absent:
        request.remarks.warn(f"{path}: {counted(len(absent), 'file')} not in the source ({some(absent)})")

    values, known = plan.targets.values.copy(), plan.targets.known.copy()
    for at, label in changes.items():
        if label is None:
            known[at] = False
        else:
            values[at] = label
    dropped = sum(label is None for label in changes.values())
    relabelled = len(changes) - dropped
    request.remarks.note(f"Corrections: {path} relabels {counted(relabelled, 'image')} and drops {dropped}")

    splits = {name: positions[known[positions]] for name, positions in plan.splits.items()}
    for name, positions in splits.items():
        if not len(positions):
            raise DataError(f"{path}: it drops every image of the {name} split")
    plan = replace(plan, targets=replace(plan.targets, values=values, known=known), splits=splits)
    plan.refuse_untrained_classes(f"of which {path} leaves no training image")
    return plan


def _changes(plan: Plan, corrections: Sequence[_Correction], names: ImageNames) -> dict[int, np.ndarray | None]:
    """By position in the table: an image's new values, or None to drop it."""
    changes: dict[int, tuple[_Correction, np.ndarray | None]] = {}
    for correction in corrections:
        for at in _rows_meant(correction, plan.table.rows, names):
            if not plan.targets.known[at]:  # unlabelled, or dropped by an earlier file
                continue
            current = plan.targets.values[at]
            try:
                label = _read_label(correction.label, current, plan)
            except DataError as error:
                raise DataError(f"{correction.place} {error}") from error
            if _is_same(label, current):
                continue
            earlier, earlier_label = changes.setdefault(at, (correction, label))
            if not _is_same(label, earlier_label):
                raise DataError(f"{correction.place} corrects {correction.file} otherwise than {earlier.place}")
    return {at: label for at, (_, label) in changes.items()}


def _rows_meant(correction: _Correction, rows: Sequence[Row], names: ImageNames) -> list[int]:
    """The positions of one image, which a table may list more than once."""
    found = names.find(correction.file)
    in_its_split = [at for at in found if rows[at].split == correction.split]
    found = in_its_split or found
    paths = sorted({rows[at].path for at in found})
    if len(paths) > 1:
        raise DataError(f"{correction.place} has {correction.file}, which may be {paths[0]} or {paths[1]}; write one")
    return found


def _read(path: str, names: ImageNames, request: ReadRequest) -> list[_Correction]:
    """From the first sheet that has the two columns. Lines above the header are a title."""
    for sheet in _sheets(File(path), names, request):
        lines = [(0, sheet.headings), *sheet.lines] if sheet.headings else sheet.lines
        start = _header_position(lines)
        if start is None:
            continue
        if sheet.fault:
            raise DataError(sheet.fault)
        header = list(map(plain, lines[start][1]))
        if header.count("file") > 1 or header.count("label") > 1:
            raise DataError(f"{sheet.path}: two columns are called `file` or `label`; keep one of each")
        corrections = []
        for number, cells in lines[start + 1 :]:
            place = f"{sheet.path}: {sheet.unit} {number}"
            row = dict(zip(header, cells, strict=False))
            repeats_header = list(map(plain, cells)) == header
            if not row.get("file") or repeats_header:
                continue
            if "label" not in row:
                raise DataError(f"{place} ends before its label; write one, or delete the line")
            if any(cells[len(header) :]):
                raise DataError(f"{place} has more cells than the header; put a label that has a comma in quotes")
            corrections.append(_Correction(place, row["file"], plain(row.get("split", "")), row["label"]))
        return corrections
    raise DataError(f"{path}: it has no columns `file` and `label`, as the CSV of `resattn audit` has")


def _header_position(lines: Sequence[Line]) -> int | None:
    for at, (_, cells) in enumerate(lines):
        if {"file", "label"} <= set(map(plain, cells)):
            return at
    return None


def _sheets(file: File, names: ImageNames, request: ReadRequest) -> Iterator[Sheet]:
    if file.suffix in SEPARATED:
        yield from separated_sheets(file.path, names.on_one_line(read_text(file)))
    for table in table_files(file, request):
        yield from table.sheets()


def _read_label(cell: str, current: np.ndarray, plan: Plan) -> np.ndarray | None:
    """A record's new values, or None to drop the image. An error's text follows the name of the line."""
    names = plan.targets.names
    cell = unicodedata.normalize("NFC", cell)
    if cell not in names:
        cell = cell.removeprefix("'")  # which kept a spreadsheet from running it as a formula
    says_drop = cell.casefold() in ("drop", "(drop)")
    if says_drop and cell.casefold() not in map(str.casefold, names):
        return None
    if not cell and not plan.form.allows_several_labels:
        raise DataError("has no label; write `drop` to leave the image out, or delete the line to keep it as it is")
    return plan.form.corrected(cell, current, names)


def _is_same(label: np.ndarray | None, other: np.ndarray | None) -> bool:
    if label is None or other is None:
        return label is other
    return np.array_equal(label, other, equal_nan=True)
