"""The one table that every source comes down to: an image, its target's cells, its split and its group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from resattn.base.errors import DataError
from resattn.data.words import plain

SPLITS = ("train", "val", "test")


class Stored(Protocol):
    """An image that stays on disk until it is packed."""

    @property
    def path(self) -> str: ...

    def read(self) -> bytes | np.ndarray: ...


class Box(NamedTuple):
    """Its edges, as fractions of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def in_pixels(self, height: int, width: int) -> list[int]:
        return [round(edge * side) for edge, side in zip(self, (width, height) * 2, strict=True)]


class Row(NamedTuple):
    image: Stored | np.ndarray
    cells: tuple[str, ...]
    split: str = "train"
    group: str = ""
    listed_in: str = ""  # "labels.csv: line", if a table or list gave the cells
    line: int = 0
    missing: bool = False  # the image is listed, and is not there
    box: Box | None = None  # around what the label is about; training never sees it

    @property
    def path(self) -> str:
        return "" if isinstance(self.image, np.ndarray) else self.image.path

    @property
    def place(self) -> str:
        """Where to look for a fault in the target."""
        if self.listed_in:
            return f"{self.listed_in} {self.line}"
        return self.path or f"an image of {self.split}"

    @property
    def absence(self) -> str:
        return f"missing, though {self.place.replace(': ', ' ')} names it"


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[Row]
    headings: Sequence[str] = ("",)  # one for each of a row's cells
    declared: Sequence[str] = ()  # classes that the source names, with or without images
    keeps_order: bool = False  # the source numbers them in that order
    numbered: bool = False  # the cells come from a list whose format knows only numbers
    task: str | None = None  # as the user or a layout chose it
    has_chosen_columns: bool = False  # the user or a layout chose the columns of labels
    is_guessed: bool = False  # it is for training, and the user confirmed neither its task nor its classes
    leads: Callable[[], list[str]] = list  # where else the labels may be


def concatenate(name: str, tables: Sequence[Table]) -> Table:
    """The first one's columns and classes, with the rows of all."""
    first, rows = tables[0], list(tables[0].rows)
    wanted = list(map(plain, first.headings))
    for table in tables[1:]:
        own = list(map(plain, table.headings))
        is_by_heading = len(own) > 1 and own != wanted and all(own + wanted)
        lacks_a_heading = is_by_heading and not set(wanted) <= set(own)
        if len(own) != len(wanted) or lacks_a_heading:
            raise DataError(f"{table.name}: its columns of labels differ from those of {first.name}; make them alike")
        if is_by_heading:
            order = list(map(own.index, wanted))
            rows += [row._replace(cells=tuple(row.cells[at] for at in order)) for row in table.rows]
        else:
            rows += table.rows
    return replace(first, name=name, rows=rows, numbered=all(table.numbered for table in tables))
