"""Tables as rows of cells under a header. Where a file divides in several ways, the one that names images is used."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
        if self.headings:
            return _columns(self.headings, rows)
        return _columns(rows[0], rows[1:]) if rows else []


def cell_at(cells: Sequence[str], at: int) -> str:
    """A short row has empty cells at its end."""
    return cells[at] if at < len(cells) else ""


def _columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    return [Column(heading, [cell_at(row, at) for row in rows]) for at, heading in enumerate(headings)]


def _filled_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last filled one."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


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
    width = max((_filled_width(cells) for _, cells in filled), default=0)
    return [(number, cells[:width]) for number, cells in filled]


def lst_sheet(file: File) -> Sheet:
    lines = list(lst_rows(file))
    width = max((len(cells) for _, cells in lines), default=3)
    for _, cells in lines:  # an image may have fewer tags than another
        cells[-1:-1] = [""] * (width - len(cells))
    return Sheet(file.path, lines, [""] * width)


def separated_sheets(path: str, text: str) -> Iterator[Sheet]:
    separators = [mark for mark in ",;\t|" if mark in text[: 1 << 16]]
    for separator in separators or [","]:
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
            spans_lines = reader.line_num > start
            if spans_lines and any("\n" in cell and swallowed.search(cell) for cell in row):
                raise csv.Error("it takes in the next rows")
            lines.append((start, [cell.strip() for cell in row]))
            start = reader.line_num + 1
    except csv.Error as error:
        return lines, f'line {start} has a broken quote ({error}); close it, and write a quote inside a cell as ""'
    return lines, ""


def spaced_sheets(path: str, text: str) -> Iterator[Sheet]:
    """Paths and class names may hold spaces themselves, so a line may also divide only once, or not at all."""
    lines = [(number, line) for number, line in filled_lines(text) if not _is_comment(line)]
    if all("\t" in line for _, line in lines):
        yield Sheet(path, [(number, [cell.strip() for cell in line.split("\t")]) for number, line in lines])
    spaced = [(number, _spaced_cells(line)) for number, line in lines]
    lines = [(number, _QUOTED.sub(r"\1", line)) for number, line in lines]
    # A count and a header may stand above the rows.
    rows = [at for at, (_, cells) in enumerate(spaced) if at > 1 or len(lines) < 3 or has_image(cells)]
    widths = {len(spaced[at][1]) for at in rows}
    if len(widths) == 1:
        yield Sheet(path, spaced)
    if all(_PATH_FIRST.fullmatch(lines[at][1]) for at in rows):
        yield Sheet(path, without_empty_ends([(number, _path_and_rest(line)) for number, line in lines]))
    yield Sheet(path, [(number, line.rsplit(maxsplit=1)) for number, line in lines])
    yield Sheet(path, [(number, line.split(maxsplit=1)) for number, line in lines])
    yield Sheet(path, [(number, [line]) for number, line in lines])


def _is_comment(line: str) -> bool:
    """A file may be called #1.jpg."""
    return line.startswith("#") and "." not in line.split()[0]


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
    _, example = sheet.lines[first]
    known = _KNOWN_HEADINGS | {plain(wish) for wish in wishes if wish.strip("0123456789")}
    above = [cells for _, cells in sheet.lines[:first]]
    wide = [at for at, cells in enumerate(above) if _count_filled(cells) >= min(len(example), 2)]
    rows = [at for at in wide if _is_row_like(above[at], example, file_at)]
    headed = [at for at, cells in enumerate(above) if _is_known_header(cells, example, known)]
    candidates = headed or [at for at in wide if at not in rows]
    if not candidates:
        return [""] * len(example), sheet.lines[min(rows, default=first) :]

    header = above[candidates[-1]]
    body = [line for line in sheet.lines[candidates[-1] + 1 :] if line[1] != header]  # repeated where files were joined
    header = [re.sub(r"\s*[^\S ]\s*", " ", cell) for cell in header]  # a line break cannot be typed in an option
    lacks_a_heading = example[-1] and all(len(cells) == len(header) + 1 for _, cells in body)
    has_row_names = file_at == 0 and lacks_a_heading and plain(header[0]) not in {*FILE_WORDS, "id"}
    if has_row_names:  # R gives their column no heading
        return ["", *header], body
    return header, body


def _count_filled(cells: Iterable[str]) -> int:
    return sum(map(bool, cells))


def _is_known_header(cells: list[str], example: list[str], known: frozenset[str]) -> bool:
    has_known_heading = not known.isdisjoint(map(plain, cells))
    is_wide_enough = len(cells) >= _count_filled(example) - 1
    return has_known_heading and is_wide_enough and not has_image(cells)


def _is_row_like(cells: list[str], example: list[str], file_at: int) -> bool:
    """Whether a line is the row of a missing file. A heading may have digits too, as 5_o_Clock_Shadow has."""
    name = cell_at(cells, file_at)
    if has_image([name]):
        return True
    if has_image([example[file_at]]) or not is_like(name, example[file_at]):
        return False
    above_numbers = [cell for cell, below in zip(cells, example, strict=False) if NUMBER.fullmatch(below)]
    return not any(cell[:1].isalpha() for cell in set(above_numbers) - MISSING)


def has_image(cells: Iterable[str]) -> bool:
    return any(cell.lower().endswith(EXTENSIONS) for cell in cells)


def are_numbers(cells: Iterable[str]) -> bool:
    return all(map(str.isdecimal, cells))


def is_like(name: str, example: str) -> bool:
    """Whether a name that fits no file was still meant to, and is no heading, total or remark."""
    if has_image([name]):
        return True
    is_word_among_numbers = example.isdecimal() and not name.isdecimal()
    has_more_spaces = name.count(" ") > example.count(" ")
    has_digit_or_slash = bool(re.search(r"[\d/\\]", name))
    return has_digit_or_slash and not is_word_among_numbers and not has_more_spaces


def as_columns(sheet: Sheet, headings: list[str], body: list[Line]) -> list[Column]:
    """A row with more or fewer cells than the others has most likely slipped."""
    width = len(headings)
    rows = [cells for _, cells in body]
    first_row = rows[0] if rows else []
    least = _filled_width(headings) or _filled_width(first_row)
    for line, cells in body:
        if len(cells) < least or any(cells[width:]):
            others = f"under {width} headings" if any(headings) else f"where others have {width}"
            remedy = "put quotes around a cell that holds the separator" if len(cells) > width else "fill it up"
            raise DataError(f"{sheet.path}: {sheet.unit} {line} has {len(cells)} cells {others}; {remedy}")
    return _columns(headings, rows)
