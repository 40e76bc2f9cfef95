"""Rows as a table for the terminal, or as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

Rows = Sequence[Sequence[Any]]


def as_text(header: Sequence[str], rows: Rows) -> str:
    """Numbers are aligned to the right, and text to the left."""
    cells = [list(header), *([_shown(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    is_text = [any(isinstance(row[at], str) for row in rows) for at in range(len(header))]
    aligned = (
        (c.ljust(w) if text else c.rjust(w) for c, w, text in zip(row, widths, is_text, strict=True)) for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def as_csv(header: Sequence[str], rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in [header, *rows])
    return text.getvalue()


def _shown(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.4f}"
    return "-" if cell is None else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(cell))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    cell = cell.encode(errors="backslashreplace").decode()
    return f"'{cell}" if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell
