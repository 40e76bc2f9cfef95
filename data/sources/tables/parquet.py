"""Parquet: with the images inside, as Hugging Face serves it, or as a table of file names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from resattn.base.errors import DataError
from resattn.data.sources.archives import reading
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import Row
from resattn.data.sources.tables.headings import choose_column
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.sheets import Sheet, as_cell
from resattn.data.sources.tree import File
from resattn.data.targets.class_names import distinct
from resattn.data.targets.form import Column
from resattn.data.words import FILE_WORDS, plain

_BATCH_ROWS = 64


def parquet_sheet(file: File, request: ReadRequest) -> Sheet:
    with _opened(file, request) as table:
        columns, names = _columns(table, request)
    lines = [(row, list(cells)) for row, cells in enumerate(zip(*(column.cells for column in columns), strict=True))]
    return Sheet(file.path, lines, [column.heading for column in columns], "row", class_names=names)


def read_embedded(file: File, split: str, request: ReadRequest) -> Listing | None:
    """Nothing if the file holds no images. They are set aside a few at a time, since they are packed shuffled."""
    with _opened(file, request) as table:
        headings = table.schema_arrow.names
        found = [at for at, field in enumerate(table.schema_arrow) if _holds_images(field.type)]
        if not found or _has_only_paths(table, headings[found[0]]):
            return None
        named = [at for at in found if plain(headings[at]) in FILE_WORDS]
        columns, names = _columns(table, request)
        at = choose_column(file.path, columns, "file", ",".join(request.options.file_column), named or found)
        if at not in found:
            raise DataError(f"{file.path}: the column {headings[at]!r} holds no images; try {headings[found[0]]!r}")
        rows = []
        for number, content in enumerate(_image_bytes(table, headings[at])):
            span = request.archives.keep(file, [content])
            rows.append(Row(File(f"{file.path} row {number}", span), (), listed_in=f"{file.path}: row", line=number))
    return Listing(file.path, rows, columns, at, split, class_names=names)


@contextmanager
def _opened(file: File, request: ReadRequest) -> Iterator[Any]:
    import pyarrow.parquet

    with request.archives.plain(file).open() as stream, reading(file, "Parquet file", pyarrow.ArrowException):
        if stream.read(23) == b"version https://git-lfs":
            raise DataError(f"{file.path}: a Git LFS pointer in place of the table; run `git lfs pull`")
        yield pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20)


def _image_bytes(table: Any, heading: str) -> Iterator[bytes]:
    for batch in table.iter_batches(_BATCH_ROWS, columns=[heading], use_threads=False):
        for cell in batch.column(0).to_pylist():
            content = cell["bytes"] if isinstance(cell, dict) else cell
            yield content or b""


def _holds_images(kind: Any) -> bool:
    from pyarrow import types

    is_wrapped = types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_wrapped or types.is_binary(kind) or types.is_large_binary(kind)


def _has_only_paths(table: Any, heading: str) -> bool:
    """Hugging Face's image column has `bytes` and `path`, and may leave the bytes out."""
    cell = next((batch.column(0)[0].as_py() for batch in table.iter_batches(1, columns=[heading])), None)
    return isinstance(cell, dict) and not cell["bytes"] and bool(cell.get("path"))


def _columns(table: Any, request: ReadRequest) -> tuple[list[Column], dict[str, list[str]]]:
    """Also returns the class names of each column that has some. Columns of embedded images stay empty."""
    columns, names = [], _class_names(table, request)
    for field in table.schema_arrow:
        if not _holds_images(getattr(field.type, "value_type", field.type)):
            values = table.read([field.name], use_threads=False).column(0).to_pylist()
        elif _has_only_paths(table, field.name):
            values = table.read([f"{field.name}.path"], use_threads=False).flatten().column(0).to_pylist()
        else:
            values = [None] * table.metadata.num_rows
        if field.name in names:
            values = [_named(value, names[field.name]) for value in values]
        columns.append(Column(field.name, list(map(as_cell, values))))
    return columns, names


def _named(value: Any, names: list[str]) -> Any:
    """Hugging Face gives the number -1 to an image whose label is withheld."""
    if isinstance(value, list):
        return [_named(each, names) for each in value]
    if not isinstance(value, int) or value >= len(names):
        return value
    return names[value] if value >= 0 else None


def _class_names(table: Any, request: ReadRequest) -> dict[str, list[str]]:
    """Hugging Face keeps the names of a column's numbers in the schema."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        about = json.loads(table.schema_arrow.metadata[b"huggingface"])
        for heading, feature in about["info"]["features"].items():
            item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # of a list of labels
            names = item.get("names")
            if names and request.takes(names):
                found[heading] = list(distinct(dict(enumerate(names))).values())
    return found
