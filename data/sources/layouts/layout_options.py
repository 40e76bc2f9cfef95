"""What the functions of layouts share."""

import re
from typing import Any

from resattn.base.errors import DataError
from resattn.data.sources.source import Source
from resattn.data.sources.tables.table_file import TableFile
from resattn.data.words import plain

Options = dict[str, Any]
Tables = list[TableFile]


class Paths(list[str]):
    """JMESPaths that already follow the user's `--label-column`."""


def chosen_field(source: Source, name: str, paths: dict[str, str], default: str | None = None) -> Paths:
    """`--label-column` may name a control or field of the export called `name`, and then stands for its path."""
    if wanted := source.request.options.label_column:
        return Paths(paths.get(field, field) for field in wanted)
    if default in paths:
        return Paths([paths[default]])
    if len(paths) == 1:
        return Paths(paths.values())
    choices = f"one of {', '.join(map(repr, paths))}" if paths else "a JMESPath, since it has no classifications"
    raise DataError(f"{name}: this export needs --label-column with {choices}")


def headings_but(table: TableFile, *known: str) -> list[str]:
    """The other headings beside the first of `known`. An index that pandas wrote is none."""
    pattern = "|".join([*map(plain, known), r"(unnamed\d+)?"])
    return [heading for heading in table.header(known[0]) if not re.fullmatch(pattern, plain(heading))]


def joined(headings: list[str]) -> list[str]:
    return headings if any("," in heading for heading in headings) else [",".join(headings)]
