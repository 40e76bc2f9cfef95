"""A file, or one sheet of a workbook, that may be a table."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from resattn.base.errors import DataError
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.tables import sheets
from resattn.data.sources.tables.lists import read_text
from resattn.data.sources.tables.matlab import matlab_sheets
from resattn.data.sources.tables.nested import document_sheets, parse_document
from resattn.data.sources.tables.parquet import parquet_sheet
from resattn.data.sources.tables.sheets import DOCUMENTS, SEPARATED, WORKBOOKS, Sheet
from resattn.data.sources.tree import COMPRESSION_ENDING, File
from resattn.data.words import plain


class TableFile:
    def __init__(self, file: File, request: ReadRequest, worksheet: Sheet | None = None) -> None:
        self.file, self.request, self.worksheet = file, request, worksheet
        self.path = (worksheet or file).path  # labels.xlsx/train, where a workbook has several sheets
        self.kind, self.stem = file.kind, File(self.path).stem

    @cached_property
    def uncompressed(self) -> File:
        is_needed = COMPRESSION_ENDING.search(self.file.name) or self.kind == ".mat"  # SciPy seeks in it
        return self.request.archives.plain(self.file) if is_needed else self.file

    @cached_property
    def document(self) -> Any:
        return parse_document(self.path, self.kind, read_text(self.uncompressed))

    def sheets(self) -> Iterator[Sheet]:
        """The ways to divide it into cells, the likeliest first."""
        if self.kind in WORKBOOKS:
            yield from [self.worksheet] if self.worksheet else _worksheets(self.file, self.request)
        elif self.kind == ".parquet":
            yield parquet_sheet(self.uncompressed, self.request)
        elif self.kind == ".mat":
            yield from matlab_sheets(self.uncompressed)
        elif self.kind == ".lst":
            yield sheets.lst_sheet(self.uncompressed)
        elif self.kind in DOCUMENTS:
            yield from document_sheets(self.path, self.document)
        else:
            text = read_text(self.uncompressed)
            is_surely_separated = self.kind in SEPARATED and re.search(r"[,;\t]", text)
            if not is_surely_separated:
                yield from sheets.spaced_sheets(self.path, text)
            yield from sheets.separated_sheets(self.path, text)

    @cached_property
    def start(self) -> str:
        """The first lines of a text file, which may be huge."""
        with self.uncompressed.open() as stream:
            return "\n".join(stream.read(1 << 16).decode("utf-8-sig", "replace").splitlines()[:50])

    def header(self, *headings: str) -> list[str]:
        """The header, if it has all of these headings, in any letter case and spacing."""
        wanted = set(map(plain, headings))
        return next((row for row in self._first_rows if wanted <= set(map(plain, row))), [])

    @cached_property
    def _first_rows(self) -> list[list[str]]:
        if self.kind == ".mat":
            return []
        is_text = self.kind in (*SEPARATED, ".txt", "")
        with suppress(DataError):  # reading it as a table reports that
            ways = sheets.separated_sheets(self.path, self.start) if is_text else self.sheets()
            rows = []
            for way in ways:
                rows.append(way.headings or [])
                rows += [cells for _, cells in way.lines[:10]]
            return rows
        return []


def table_files(file: File, request: ReadRequest) -> list[TableFile]:
    """One for each filled sheet of a workbook, and otherwise one."""
    if file.kind in WORKBOOKS:
        with suppress(DataError):  # reading it as a table reports that
            return [TableFile(file, request, sheet) for sheet in _worksheets(file, request)]
    return [TableFile(file, request)]


def _worksheets(file: File, request: ReadRequest) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    def text(value: Any) -> str:
        return sheets.as_cell(int(value) if isinstance(value, float) and value.is_integer() else value)

    try:
        with request.archives.plain(file).open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
        grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names}
    except CalamineError as error:
        raise DataError(f"{file.path}: a damaged or protected workbook ({error}); save it again") from error
    filled = {}
    for name, grid in grids.items():
        rows = [(number, list(map(text, row))) for number, row in enumerate(grid, 1)]
        if lines := sheets.without_empty_ends(rows):
            filled[f"{file.path}/{name}"] = lines
    return [Sheet(path if len(filled) > 1 else file.path, lines, unit="row") for path, lines in filled.items()]
