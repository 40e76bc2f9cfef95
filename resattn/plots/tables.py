"""Rows as a table for the terminal, or as CSV, Markdown or LaTeX."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from resattn.base.outputs import write_output

Rows = Sequence[Sequence[Any]]
# Several targets' values are joined by a bar. With no name before it, a bar starts no DDE link.
_NUMBER = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
_NUMBERS = re.compile(rf"{_NUMBER}(\|{_NUMBER})*")
_MINUS = re.compile(r"((?<![^\s=,(])|(?<=\de))-(?=\.?\d)")  # before a number or its exponent, and not in sparse-0.1
_MARKDOWN = {ord(each): f"\\{each}" for each in "\\`*_[]<>|&~$"}
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {each: f"{{{each}}}" for each in "[]*"}  # at the start of a row, they would be the line break's arguments
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$"}
)


def as_text(header: Sequence[str], rows: Rows) -> str:
    return _tabulated(header, rows, "plain", str)


def as_markdown(header: Sequence[str], rows: Rows) -> str:
    return _tabulated(header, rows, "pipe", lambda text: text.translate(_MARKDOWN))


def as_latex(header: Sequence[str], rows: Rows) -> str:
    """A `tabular` that needs no package."""
    return _tabulated(header, rows, "latex_raw", lambda text: _MINUS.sub("$-$", text.translate(_LATEX)))


def _tabulated(header: Sequence[str], rows: Rows, style: str, escape: Callable[[str], str]) -> str:
    """Numbers are aligned to the right, and text to the left."""
    sides = ["left" if any(isinstance(row[at], str) for row in rows) else "right" for at in range(len(header))]
    titles, *cells = ([escape(as_cell(cell)) for cell in row] for row in [header, *rows])
    table = tabulate(cells, titles, style, disable_numparse=True, colalign=sides if rows else None)
    return "\n".join(line.rstrip() for line in table.splitlines())


def as_csv(header: Sequence[str], rows: Rows) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_escape_formula(cell) for cell in row] for row in [header, *rows])
    return text.getvalue()


def write_csv(verb: str, path: Path, header: Sequence[str], rows: Rows) -> None:
    """With a byte order mark, without which Excel does not read UTF-8."""
    write_output(verb, path, as_csv(header, rows).encode("utf-8-sig"))


def as_cell(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return f"{cell:.3e}" if 0 < abs(cell) < 5e-5 else f"{cell:.4f}"
    return "-" if cell is None else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(cell))


def _escape_formula(cell: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula. A signed number is none."""
    if isinstance(cell, bool):
        return as_cell(cell)
    if not isinstance(cell, str) or _NUMBERS.fullmatch(cell):
        return cell
    cell = cell.encode(errors="backslashreplace").decode()
    return f"'{cell}" if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell
