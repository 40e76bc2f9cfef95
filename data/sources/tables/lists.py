"""Lines of text, and MXNet's `.lst`: on each line a key, one label or more, and a path, with tabs between."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from resattn.base.errors import DataError
from resattn.data.records.recordio import LARGEST_LABEL
from resattn.data.sources.tree import File


@dataclass(frozen=True)
class ListEntry:
    line: int
    key: int
    labels: list[float]
    path: str


def read_text(file: File) -> str:
    """With every kind of line end as a newline."""
    try:
        return file.read().decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise DataError(f"{file.path}: not UTF-8 text; save it as UTF-8") from error
    except DataError as error:
        raise DataError(f"{file.path}: {error}") from error


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(map(str.strip, text.split("\n")), 1) if line)


def lst_rows(file: File) -> Iterator[tuple[int, list[str]]]:
    for line, text in filled_lines(read_text(file)):
        cells = [cell.strip() for cell in text.split("\t")] if "\t" in text else text.split(maxsplit=2)
        if len(cells) < 3 or not re.fullmatch(r"[0-9]{1,18}", cells[0]):
            raise DataError(f"{file.path}: line {line} is not a whole number, a label and a path, separated by tabs")
        yield line, cells


def parse_lst(path: Path) -> Iterator[ListEntry]:
    for line, (key, *labels, name) in lst_rows(File(str(path))):
        yield ListEntry(line, int(key), [_number(label, path, line) for label in labels], name)


def locate(root: Path, name: str) -> Path:
    return root / name.replace("\\", "/")  # lists made on Windows


def _number(text: str, path: Path, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        raise DataError(f"{path}: line {line}: the label {text!r} is not a number; class names need a .csv") from None
    if not abs(value) <= LARGEST_LABEL:
        raise DataError(f"{path}: line {line}: a record cannot hold the label {text}; the limit is {LARGEST_LABEL}")
    return value
