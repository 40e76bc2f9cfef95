"""Which columns of a table may hold an image's one class, and the class that each row names."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from resattn.base.messages import printable, some
from resattn.data.records.recordio import LARGEST_LABEL
from resattn.data.targets.form import (
    MARKS,
    MISSING,
    NUMBER,
    UNKNOWN,
    Column,
    FolderColumn,
    NumberColumn,
    TagList,
    TargetError,
    placeholders,
)
from resattn.data.words import LABEL_WORDS, LESSER_LABEL_WORDS, plain, truth, words

_RIVALS_OF_LABEL = LABEL_WORDS | {"category", "level", "diagnosis"}


def class_candidates(columns: Sequence[Column]) -> list[list[Column]]:
    """Each plausible choice: one column of classes, or all the one-hot columns."""
    filled = [column for column in columns if set(column.cells) - MISSING]
    varied = [column for column in filled if len(set(column.cells)) > 1] or filled

    headed_label = _headed(columns, LABEL_WORDS)
    label_is_constant = headed_label and not any(column in varied for column in headed_label)
    if label_is_constant:  # to be refused as one class, not passed over
        return [[column] for column in headed_label]

    named = _named_like_labels(varied)
    flags = [column for column in filled if not _strays(column)]
    has_label_column = headed_label or any(column not in flags for column in named)
    if not has_label_column and _are_one_hot(flags):
        return [flags]

    say_the_same = len(named) > 1 and all(_one_to_one(named[0], column) for column in named)
    if say_the_same:
        return [[min(named, key=_holds_numbers)]]  # names rather than their numbers

    repeating = [column for column in varied if column.has_repeats]
    return [[column] for column in named or repeating or varied]


def read_classes(columns: Sequence[Column]) -> list[str]:
    """Each row's class, or nothing where it is missing."""
    return _cell_names(columns[0]) if len(columns) == 1 else _hot_names(columns)


def clean_name(text: str) -> str:
    # macOS stores accents apart from their letters; the same word must be the same class.
    return unicodedata.normalize("NFC", printable(text.strip()))


def _headed(columns: Sequence[Column], headings: frozenset[str]) -> list[Column]:
    return [column for column in columns if plain(column.heading) in headings]


def _named_like_labels(columns: Sequence[Column]) -> list[Column]:
    """Beside `label`, a column `species` is a remark. Beside `category`, it is a rival."""
    if _headed(columns, LABEL_WORDS):
        return _headed(columns, _RIVALS_OF_LABEL)
    if lesser := _headed(columns, LESSER_LABEL_WORDS):
        return lesser
    # `class_id` names the labels. `DR_grade` may be one of several things that were graded.
    return [column for column in columns if LABEL_WORDS.intersection(words(column.heading))]


def _are_one_hot(columns: Sequence[Column]) -> bool:
    if len(columns) < 2:
        return False
    marks_in_each_row = _marked(columns).sum(axis=1)
    return bool(np.all(marks_in_each_row == 1))


def _holds_numbers(column: Column) -> bool:
    return all(map(NUMBER.fullmatch, set(column.cells)))


def _one_to_one(one: Column, other: Column) -> bool:
    pairs = set(zip(one.cells, other.cells, strict=True))
    return len(pairs) == len(set(one.cells)) == len(set(other.cells))


def _strays(column: Column) -> set[str]:
    """The cells that a one-hot column cannot hold."""
    return {cell for cell in set(column.cells) - MISSING - MARKS if truth(cell) is None}


def _marked(columns: Sequence[Column]) -> np.ndarray:
    """bool, [images, columns]: the cells that are neither missing nor 0."""
    marked = []
    for column in columns:
        marks = {cell for cell in set(column.cells) - MISSING if truth(cell) is not False}
        marked.append([cell in marks for cell in column.cells])
    return np.array(marked).T


def _hot_names(columns: Sequence[Column]) -> list[str]:
    """The heading above each row's one 1 or X."""
    advice = "choose with --label-column, or give --task multilabel or --task regression"
    ones = _marked(columns)
    counts = ones.sum(axis=1)
    if counts.max() > 1:
        raise TargetError(int(counts.argmax()), f"has {counts.max()} labels, and a classifier takes one; {advice}")
    for column in columns:
        if strays := _strays(column):
            cell = min(strays)
            raise TargetError(column.cells.index(cell), f"has {cell!r}, and one-hot columns take 0, 1 or X; {advice}")
    names = [clean_name(column.heading) or str(number) for number, column in enumerate(columns)]
    return [names[at] if count else "" for at, count in zip(ones.argmax(axis=1), counts, strict=True)]


def _cell_names(column: Column) -> list[str]:
    _refuse_tag_lists(column)
    unlabelled = placeholders(set(column.cells))
    names: dict[str, str] = {}
    for cell in dict.fromkeys(column.cells):
        try:
            names[cell] = _cell_name(cell, column, is_placeholder=cell in unlabelled)
        except ValueError as error:
            raise TargetError(column.cells.index(cell), str(error)) from None
    # 00002 and 2 are one class, which keeps the spelling that comes first.
    spellings: dict[str, str] = {}
    for cell, name in names.items():
        if name.isdecimal():
            names[cell] = spellings.setdefault(name.lstrip("0"), name)
    if not isinstance(column, FolderColumn):
        _refuse_twins(column, names)
    return [names[cell] for cell in column.cells]


def _cell_name(cell: str, column: Column, is_placeholder: bool) -> str:
    text = cell.names[0] if isinstance(cell, TagList) and cell.names else cell  # it may repeat its one name
    is_number = isinstance(column, NumberColumn) and not is_placeholder
    name = _class_number(text) if is_number else clean_name(text)
    is_folders_name = isinstance(column, FolderColumn) and cell != UNKNOWN
    if is_folders_name:
        return name
    return "" if name in MISSING else _without_decimals(name)


def _without_decimals(name: str) -> str:
    """A spreadsheet's 5.0 or 5,0 is 5, but its 5,000 is not."""
    whole = re.fullmatch(r"(\d+)[.,]0+", name)
    may_be_thousands = re.fullmatch(r"[1-9]\d*[.,]000", name)
    return whole[1] if whole and not may_be_thousands else name


def _class_number(cell: str) -> str:
    if cell in MISSING - {"nan", "NaN"}:
        return ""
    try:
        label = float(cell)
    except ValueError:
        raise ValueError(f": the label {cell!r} is not a number, as the others are") from None
    if not abs(label) <= LARGEST_LABEL:
        raise ValueError(f": a record cannot hold the label {cell}; the limit is {LARGEST_LABEL}")
    if label < 0 or not label.is_integer():
        raise ValueError(
            f": the label {label:g} is not a class number (0, 1, 2, ...); for real numbers, give --task regression"
        )
    return str(int(label))


def _refuse_tag_lists(column: Column) -> None:
    for row, cell in enumerate(column.cells):
        tags = list(dict.fromkeys(cell.names)) if isinstance(cell, TagList) else []
        if len(tags) > 1:
            cause = f"has {len(tags)} labels ({some(tags)}), and a classifier takes one"
            raise TargetError(row, f"{cause}; give --task multilabel")


def _refuse_twins(column: Column, names: dict[str, str]) -> None:
    seen: dict[str, str] = {}
    for cell, name in names.items():
        visible = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name)))
        twin = seen.setdefault(visible.casefold().rstrip("."), name)
        # Single letters are exempt: 'a' and 'A' are two classes of handwriting.
        if twin != name and len(name) > 1:
            cause = f": are {twin!r} and {name!r} one class? Spell them alike, or less alike"
            raise TargetError(column.cells.index(cell), cause)
