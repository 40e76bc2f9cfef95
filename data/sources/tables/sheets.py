"""Tables as rows of cells under a header. Where a file divides in several ways, the one that names images is used."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from resattn.base.errors import DataError
from resattn.data.images import EXTENSIONS
from resattn.data.sources.tables.lists import filled_lines, lst_rows
from resattn.data.sources.tree import File
from resattn.data.targets.form import MISSING, NUMBER, Column, TagList
from resattn.data.words import FILE_WORDS, LABEL_WORDS, LESSER_LABEL_WORDS, plain

SEPARATED = (".csv", ".tsv", ".tab")
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
DOCUMENTS = (".json", ".jsonl", ".ndjson", ".manifest", ".xml", ".yaml", ".yml")
SHEETS = (*SEPARATED, *WORKBOOKS, *DOCUMENTS, ".parquet", ".txt", ".list", ".lst", ".names", ".mat")
_ENDING = "|".join(map(re.escape, EXTENSIONS))
_PATH_FIRST = re.compile(rf"(.*?(?:{_ENDING}))(?:\s+(.*))?", re.I)
_QUOTED = re.compile(r'(?<!\S)"([^"]+)"(?=(?:\.\w+)?(?:\s|$))')
_KNOWN_HEADINGS = frozenset({*FILE_WORDS, *LABEL_WORDS, *LESSER_LABEL_WORDS, "id"})
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    path: str
    lines: list[Line]
    headings: list[str] | None = None  # where the format has its own; otherwise a header may be among the lines
    unit: str = "line"
    fault: str = ""  # why it cannot be used, should this be the right way to divide it
    class_names: Mapping[str, list[str]] = field(default_factory=dict)  # in order, where a column declares them

    def columns(self) -> list[Column]:
        """Under the format's own headings, or else under the first line."""
        rows = [cells for _, cells in self.lines]
        headings, *rows = [self.headings, *rows] if self.headings else rows or [[]]
        return [Column(name, [row[at] if at < len(row) else "" for row in rows]) for at, name in enumerate(headings)]


def as_cell(value: Any) -> str:
    """A flat list becomes a TagList, and any other nested value JSON."""
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return TagList(map(as_cell, value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return "" if value is None else str(value).strip()


def without_empty_ends(lines: list[Line]) -> list[Line]:
    """Spreadsheets leave empty rows, and empty columns on the right."""
    filled = [(number, cells) for number, cells in lines if any(cells)]
    width = max((len(cells) for _, cells in filled), default=0)
    while width and not any(len(cells) >= width and cells[width - 1] for _, cells in filled):
        width -= 1
    return [(number, cells[:width]) for number, cells in filled]


def lst_sheet(file: File) -> Sheet:
    lines = list(lst_rows(file))
    width = max((len(cells) for _, cells in lines), default=3)
    for _, cells in lines:  # an image may have fewer tags than another
        cells[-1:-1] = [""] * (width - len(cells))
    return Sheet(file.path, lines, [""] * width)


def separated_sheets(path: str, text: str) -> Iterator[Sheet]:
    for separator in [mark for mark in ",;\t|" if mark in text[: 1 << 16]] or ",":
        tidy = re.sub(f'" +(?=[{separator}\n])', '"', text) if '" ' in text else text
        lines, fault = _csv_lines(tidy, separator, strict=True)
        if fault:  # the lines still have to show whether this is the right separator
            lines, _ = _csv_lines(tidy.replace('"', ""), separator, strict=False)
        yield Sheet(path, without_empty_ends(lines), fault=fault and f"{path}: {fault}")


def _csv_lines(text: str, separator: str, strict: bool) -> tuple[list[Line], str]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    swallowed = re.compile(rf"(?:{_ENDING})\s*(?:[{separator}\n]|$)", re.I)
    lines: list[Line] = []
    start = 1
    try:
        for row in reader:
            if reader.line_num > start and any("\n" in cell and swallowed.search(cell) for cell in row):
                raise csv.Error("it takes in the next rows")
            lines.append((start, [cell.strip() for cell in row]))
            start = reader.line_num + 1
    except csv.Error as error:
        return lines, f'line {start} has a broken quote ({error}); close it, and write a quote inside a cell as ""'
    return lines, ""


def spaced_sheets(path: str, text: str) -> Iterator[Sheet]:
    """Paths and class names may hold spaces themselves, so a line may also divide only once, or not at all."""
    lines = [(number, line) for number, line in filled_lines(text) if line[0] != "#" or "." in line.split()[0]]
    if all("\t" in line for _, line in lines):
        yield Sheet(path, [(number, [cell.strip() for cell in line.split("\t")]) for number, line in lines])
    spaced = [(number, _spaced_cells(line)) for number, line in lines]
    lines = [(number, _QUOTED.sub(r"\1", line)) for number, line in lines]
    # A count and a header may stand above the rows.
    rows = [at for at, (_, cells) in enumerate(spaced) if at > 1 or len(lines) < 3 or has_image(cells)]
    if len({len(spaced[at][1]) for at in rows}) == 1:
        yield Sheet(path, spaced)
    if all(_PATH_FIRST.fullmatch(lines[at][1]) for at in rows):
        yield Sheet(path, without_empty_ends([(number, _path_and_rest(line)) for number, line in lines]))
    yield Sheet(path, [(number, line.rsplit(maxsplit=1)) for number, line in lines])
    yield Sheet(path, [(number, line.split(maxsplit=1)) for number, line in lines])
    yield Sheet(path, [(number, [line]) for number, line in lines])


def _spaced_cells(line: str) -> list[str]:
    """Quotes keep a name together. CVAT closes them before the extension: "my photo".jpg."""
    if '"' not in line:
        return line.split()
    return [_QUOTED.sub(r"\1", cell) for cell in re.findall(r'"[^"]+"\S*|\S+', line)]


def _path_and_rest(line: str) -> list[str]:
    match = _PATH_FIRST.fullmatch(line)
    return list(match.groups("")) if match else line.split()


def find_header(sheet: Sheet, first: int, file_at: int, wishes: Iterable[str]) -> tuple[list[str], list[Line]]:
    """The headings, which may be empty, and the lines below. `first` is the first line whose image was found.

    Titles may stand above the header, and rows of missing files below it.
    """
    example = sheet.lines[first][1]
    known = _KNOWN_HEADINGS | {plain(wish) for wish in wishes if wish.strip("0123456789")}
    above = {at: cells for at, (_, cells) in enumerate(sheet.lines[:first])}
    wide = [at for at, cells in above.items() if sum(map(bool, cells)) >= min(len(example), 2)]
    rows = [at for at in wide if _is_row_like(above[at], example, file_at)]
    headed = [at for at, cells in above.items() if known.intersection(map(plain, cells)) and not has_image(cells)]
    headed = [at for at in headed if len(above[at]) >= sum(map(bool, example)) - 1]
    if not (candidates := headed or [at for at in wide if at not in rows]):
        return [""] * len(example), sheet.lines[min(rows, default=first) :]
    header = above[candidates[-1]]
    body = [line for line in sheet.lines[candidates[-1] + 1 :] if line[1] != header]  # repeated where files were joined
    header = [re.sub(r"\s*[^\S ]\s*", " ", cell) for cell in header]  # a line break cannot be typed in an option
    is_short = file_at == 0 and example[-1] and all(len(cells) == len(header) + 1 for _, cells in body)
    if is_short and plain(header[0]) not in {*FILE_WORDS, "id"}:  # R gives the column of row names no heading
        return ["", *header], body
    return header, body


def _is_row_like(cells: list[str], example: list[str], file_at: int) -> bool:
    """Whether a line is the row of a missing file. A heading may have digits too, as 5_o_Clock_Shadow has."""
    name = "".join(cells[file_at : file_at + 1])
    if has_image([name]):
        return True
    if has_image([example[file_at]]) or not is_like(name, example[file_at]):
        return False
    above_numbers = [cell for cell, below in zip(cells, example, strict=False) if NUMBER.fullmatch(below)]
    return not any(cell[:1].isalpha() for cell in set(above_numbers) - MISSING)


def has_image(cells: Iterable[str]) -> bool:
    return any(cell.lower().endswith(EXTENSIONS) for cell in cells)


def is_like(name: str, example: str) -> bool:
    """Whether a name that fits no file was still meant to, and is no heading, total or remark."""
    has_its_form = (name.isdecimal() or not example.isdecimal()) and name.count(" ") <= example.count(" ")
    return has_image([name]) or (has_its_form and bool(re.search(r"[\d/\\]", name)))


def as_columns(sheet: Sheet, headings: list[str], body: list[Line]) -> list[Column]:
    """A row with more or fewer cells than the others has most likely slipped."""
    width = len(headings)
    least = max((at + 1 for at, heading in enumerate(headings) if heading), default=0)
    least = least or max((at + 1 for at, cell in enumerate(body[0][1] if body else []) if cell), default=0)
    for line, cells in body:
        if len(cells) < least or any(cells[width:]):
            others = f"under {width} headings" if any(headings) else f"where others have {width}"
            remedy = "put quotes around a cell that holds the separator" if len(cells) > width else "fill it up"
            raise DataError(f"{sheet.path}: {sheet.unit} {line} has {len(cells)} cells {others}; {remedy}")
    return [
        Column(heading, [cells[at] if at < len(cells) else "" for _, cells in body])
        for at, heading in enumerate(headings)
    ]
