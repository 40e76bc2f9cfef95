"""What packing and reading ask of a kind of target. Each kind has a subclass of TargetForm."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from resattn.base.errors import DataError

UNKNOWN = "(unknown)"  # replaces the cells that `--unknown` names
# How R, pandas, SQL and spreadsheets write a missing value. `none` and `-` can be classes, so they are not here.
MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", UNKNOWN})
MARKS = frozenset("xX✓✔")  # how a spreadsheet says yes, beside empty cells
NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)
IDENTIFIER = re.compile(r"(.*[\W_])?(id|index|idx|fold|row)|#|no\.?|unnamed: \d+", re.I)
_UNLABELLED = re.compile(r"_?(no[_ -]?label|unlabell?ed)", re.I)  # as CVAT, FiftyOne and Roboflow write it
_ANY_NUMBER = re.compile(r"[-+]?[\d.,' ]*\d\.?(e[-+]?\d+)?", re.I)
Answer = tuple[str, ...]  # one annotator's labels for an image, sorted


class TagList(str):
    """A cell whose names are already separated, so that they may hold spaces and commas. As text, it is `a|b`."""

    names: tuple[str, ...]
    absent: tuple[str, ...]
    unknown: tuple[str, ...]
    is_complete: bool  # tags that it does not mention are absent, and otherwise unknown

    def __new__(
        cls, names: Iterable[str], absent: Iterable[str] = (), unknown: Iterable[str] = (), is_complete: bool = True
    ) -> "TagList":
        names = tuple(names)
        cell = super().__new__(cls, "|".join(names))
        cell.names, cell.absent, cell.unknown, cell.is_complete = names, tuple(absent), tuple(unknown), is_complete
        return cell

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.names,)

    @property
    def mentioned(self) -> tuple[str, ...]:
        return self.names + self.absent + self.unknown

    def renamed(self, names: Mapping[str, str]) -> "TagList":
        """Without the tags that `names` lacks."""
        present, absent, unknown = (
            [names[tag] for tag in tags if tag in names] for tags in (self.names, self.absent, self.unknown)
        )
        return TagList(present, absent, unknown, self.is_complete)


@dataclass(frozen=True)
class Column:
    """A cell for each image, as text. Class folders give one column, and a list gives one for each label."""

    heading: str  # empty where the source has none
    cells: Sequence[str]

    @property
    def has_repeats(self) -> bool:
        return len(set(self.cells)) < len(self.cells)


class FolderColumn(Column):
    """Names that somebody chose for folders: `NA` is a class there, and `Cat` is not a typo for `cat`."""


class NumberColumn(Column):
    """From a list in MXNet's or Caffe's format, where a class is a number from 0."""


@dataclass(frozen=True)
class Targets:
    names: list[str]  # of the classes, tags or quantities
    values: np.ndarray  # float32, [images, labels in a record]
    known: np.ndarray  # bool, [images]: false where the target is missing, so that the image is left out
    ordered: bool = False  # the order of the names means something
    notes: Sequence[str] = field(default_factory=tuple)  # what was understood
    warnings: Sequence[str] = field(default_factory=tuple)
    other_task: str = ""  # why the cells look like another kind of target; a refusal unless the user chose this one


class TargetError(DataError):
    """A fault in one image's target. The caller knows the file, and the line or record that `row` stands for."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class TargetForm(ABC):
    """How one kind of target gets from a source's cells into records, and out again."""

    task: ClassVar[str]  # its name in `--task` and in the manifest
    noun: ClassVar[str]  # what its names name, in the plural

    # What reading and packing may assume of the labels. A kind states those that hold for it.
    has_one_class: ClassVar[bool] = False  # an image has exactly one of the names, and its record holds that number
    allows_several_labels: ClassVar[bool] = False  # an image has any number of the names, or none
    holds_measurements: ClassVar[bool] = False  # any numbers may be its labels, even a box's coordinates

    # The ends of two messages.
    advice_on_several_columns: ClassVar[str] = "several may be given, as a,b"
    outcome_of_disputes: ClassVar[str] = "left out as unlabelled"  # what `settle` does where annotators disagree

    @abstractmethod
    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        """Each plausible choice among a table's columns that are not the file, the split or the group."""

    @abstractmethod
    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        """All splits' targets at once. `order` is `--classes`. Raises TargetError or DataError."""

    @abstractmethod
    def recognises(self, values: np.ndarray) -> bool:
        """Whether records without a manifest plainly hold this kind."""

    def default_names(self, values: np.ndarray) -> list[str]:
        """For records without a manifest, from their training values."""
        return list(map(str, range(values.shape[1])))

    @abstractmethod
    def decode(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Records' values as labels, a number or a row for each image. Raises TargetError."""

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A small whole number for each image, of which a held-out split keeps the proportions."""

    @abstractmethod
    def summary(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        """One split's figures for `check`: under each heading, a value for each name."""

    @abstractmethod
    def groups(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The rows of a contact sheet: a title, and the positions of the images that belong under it."""

    def settle(self, answers: Sequence[Answer]) -> str:
        """One cell from one or more annotators' answers for an image."""
        longest = max(answers, key=len)
        if len(longest) > 1:  # kept, so that it is refused as tags
            return TagList(longest)
        is_unanimous = len(set(answers)) == 1
        return TagList(longest) if is_unanimous else UNKNOWN

    def corrected(self, cell: str, current: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """A record's values from a label in `audit`'s CSV, as a person or a spreadsheet left it.

        `current` has its values so far. A DataError's text follows the name of the line.
        """
        raise DataError(f"has a label, and --task {self.task} can only `drop` an image")

    def check_rows(self, values: np.ndarray, names: Sequence[str], valid: np.ndarray, expected: str) -> None:
        """For forms whose records hold a label for each name."""
        if values.shape[1] != len(names):
            raise TargetError(0, f"holds {values.shape[1]} labels, and the set has {len(names)} {self.noun}")
        for row, column in np.argwhere(~valid)[:1]:
            raise TargetError(row, f"has the label {values[row, column]:g}, and --task {self.task} takes {expected}")


def placeholders(names: Set[str]) -> set[str]:
    """The labels that mean "no label": `no_label`, a lone -1 beside class numbers, and `?` beside words or numbers."""
    found = set(filter(_UNLABELLED.fullmatch, names))

    numbers = {name for name in names if NUMBER.fullmatch(name)}
    negative = {name for name in numbers if float(name) < 0}
    has_class_numbers = len(numbers - negative) > 1
    if has_class_numbers and set(map(float, negative)) == {-1}:
        found |= negative

    question_marks = {name for name in names if not name.strip("?")}
    others = names - question_marks - numbers - found
    are_characters = others and all(len(name) <= 1 for name in others)
    if not are_characters:  # among those, `?` is one more class
        found |= question_marks
    return found


def plain_digits(cell: str) -> str:
    """With ASCII's digits, spaces and minus in place of a spreadsheet's."""
    return unicodedata.normalize("NFKC", cell).strip().replace("−", "-")


def is_numeric(column: Column) -> bool:
    """Whether most cells are numbers. A typing error is then named, and does not hide its column."""
    cells = [cell for cell in map(plain_digits, column.cells[:1000]) if cell not in MISSING]
    numbers = list(filter(_ANY_NUMBER.fullmatch, cells))
    return 2 * len(numbers) > len(cells)


def column_names(columns: Sequence[Column], order: Sequence[str]) -> list[str]:
    """Their headings. Columns without any are named by `--classes`, or numbered."""
    if order and not any(column.heading for column in columns):
        if len(order) != len(columns):
            raise DataError(f"--classes has {len(order)} names, and each image has {len(columns)} labels")
        return list(order)
    names = [column.heading.strip() or str(number) for number, column in enumerate(columns)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"two columns are called {twice[0]!r}")
    return names
