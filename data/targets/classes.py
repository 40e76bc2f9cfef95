"""One class for each image: a record holds the class's number."""

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence, Set
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import printable, some
from resattn.data.records.recordio import LARGEST_LABEL
from resattn.data.targets.class_names import names_for, off_by_one_warnings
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
    TargetForm,
    Targets,
    placeholders,
)
from resattn.data.words import LABEL_WORDS, LESSER_LABEL_WORDS, is_heading_of_names, plain, split_in, truth, words

MAX_UNNAMED_CLASSES = 100_000


class ClassForm(TargetForm):
    task, noun = "classification", "classes"

    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        filled = [column for column in columns if set(column.cells) - MISSING]
        varied = [column for column in filled if len(set(column.cells)) > 1] or filled
        headed_label = [column for column in columns if plain(column.heading) in LABEL_WORDS]
        named = _named_like_labels(varied)
        label_is_constant = headed_label and not any(column in varied for column in headed_label)
        if label_is_constant:  # to be refused as one class, not passed over
            return [[column] for column in headed_label]
        flags = [column for column in filled if not _strays(column)]
        has_label_column = headed_label or any(column not in flags for column in named)
        if not has_label_column and _are_one_hot(flags):
            return [flags]
        say_the_same = len(named) > 1 and all(_one_to_one(named[0], column) for column in named)
        if say_the_same:
            return [[min(named, key=_holds_numbers)]]  # names rather than their numbers
        repeating = [column for column in varied if len(set(column.cells)) < len(column.cells)]
        return [[column] for column in named or repeating or varied]

    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        cells = _class_names(columns[0]) if len(columns) == 1 else _hot_names(columns)
        order, notes = [_clean(name) for name in order], []
        if unlabelled := placeholders(set(cells) - {""}) - set(order):
            notes.append(f"Unlabelled: {some(sorted(map(repr, unlabelled)))}; --classes can keep one as a class")
            cells = ["" if cell in unlabelled else cell for cell in cells]
        found = set(cells) - {""}
        names = sorted(found)
        if numeric := all(map(NUMBER.fullmatch, found)):
            names.sort(key=float)
        numbers, warnings = {name: number for number, name in enumerate(names)}, _warnings(cells)
        other_task = ""
        if order:
            names, numbers = _in_order(found, order)
            warnings += [f"--classes: {warning}" for warning in off_by_one_warnings(found, order)]
            if renamed := [f"{cell} is {names[at]}" for cell, at in numbers.items() if cell != names[at]]:
                notes.append(f"Names: {some(renamed, 3)}")
        elif len(columns) == 1 and not isinstance(columns[0], FolderColumn):
            _refuse_stray_word(cells, found)
            _refuse_lone_marks(columns[0], names)
            if name := _combination(names, columns[0].heading):
                other_task = f"the class {name!r} looks like several tags; "
                other_task += "give --task multilabel, or --task classification"
        values = np.array([numbers.get(cell, -1) for cell in cells], np.float32)
        return Targets(names, values[:, None], values >= 0, numeric or bool(order), notes, warnings, other_task)

    def recognises(self, values: np.ndarray) -> bool:
        return values.shape[1] == 1

    def default_names(self, values: np.ndarray) -> list[str]:
        return [str(label) for label in range(_whole_numbers(values, MAX_UNNAMED_CLASSES).max() + 1)]

    def decode(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        return _whole_numbers(values, len(names))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def summary(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        return {"images": np.bincount(labels, minlength=len(names)).tolist()}

    def groups(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        ends = np.cumsum(np.bincount(labels, minlength=len(names)))
        return dict(zip(names, np.split(np.argsort(labels, kind="stable"), ends[:-1]), strict=True))


def _whole_numbers(values: np.ndarray, classes: int) -> np.ndarray:
    if values.shape[1] > 1:
        raise TargetError(0, f"holds {values.shape[1]} labels, and a classifier takes one")
    labels = values[:, 0]
    wrong = np.flatnonzero(~((labels >= 0) & (labels < classes) & (labels == np.floor(labels))))
    if len(wrong):
        raise TargetError(wrong[0], f"has the label {labels[wrong[0]]:g}, not a whole number from 0 to {classes - 1}")
    return labels.astype(np.int64)


def _named_like_labels(columns: Sequence[Column]) -> list[Column]:
    """Beside `label`, a column `species` is a remark. Beside `category`, it is a rival."""
    if any(plain(column.heading) in LABEL_WORDS for column in columns):
        return [
            column for column in columns if plain(column.heading) in {*LABEL_WORDS, "category", "level", "diagnosis"}
        ]
    lesser = [column for column in columns if plain(column.heading) in LESSER_LABEL_WORDS]
    # `class_id` names the labels. `DR_grade` may be one of several things that were graded.
    return lesser or [column for column in columns if LABEL_WORDS.intersection(words(column.heading))]


def _are_one_hot(columns: Sequence[Column]) -> bool:
    return len(columns) > 1 and bool(np.all(_marked(columns).sum(axis=1) == 1))


def _holds_numbers(column: Column) -> bool:
    return all(map(NUMBER.fullmatch, set(column.cells)))


def _one_to_one(one: Column, other: Column) -> bool:
    return len(set(one.cells)) == len(set(other.cells)) == len(set(zip(one.cells, other.cells, strict=True)))


def _strays(column: Column) -> set[str]:
    """The cells that a one-hot column cannot hold."""
    return {cell for cell in set(column.cells) - MISSING - MARKS if truth(cell) is None}


def _marked(columns: Sequence[Column]) -> np.ndarray:
    """bool, [images, columns]: the cells that are neither missing nor 0."""
    marks = [{cell for cell in set(column.cells) - MISSING if truth(cell) is not False} for column in columns]
    return np.array([[cell in true for cell in column.cells] for column, true in zip(columns, marks, strict=True)]).T


def _hot_names(columns: Sequence[Column]) -> list[str]:
    """The heading above each row's one 1 or X."""
    advice = "choose with --label-column, or give --task multilabel or --task regression"
    ones = _marked(columns)
    counts = ones.sum(axis=1)
    if counts.max() > 1:
        raise TargetError(int(counts.argmax()), f"has {counts.max()} labels, and a classifier takes one; {advice}")
    for column in columns:
        for cell in sorted(_strays(column)):
            raise TargetError(column.cells.index(cell), f"has {cell!r}, and one-hot columns take 0, 1 or X; {advice}")
    names = [_clean(column.heading) or str(number) for number, column in enumerate(columns)]
    return [names[at] if count else "" for at, count in zip(ones.argmax(axis=1), counts, strict=True)]


def _class_names(column: Column) -> list[str]:
    """Each cell's class, or nothing where it is missing."""
    is_folder = isinstance(column, FolderColumn)
    for row, cell in enumerate(column.cells):
        if isinstance(cell, TagList) and len(tags := list(dict.fromkeys(cell.names))) > 1:
            cause = f"has {len(tags)} labels ({some(tags)}), and a classifier takes one"
            raise TargetError(row, f"{cause}; give --task multilabel")
    names: dict[str, str] = {}
    unlabelled = placeholders(set(column.cells))
    for cell in dict.fromkeys(column.cells):
        try:
            is_number = isinstance(column, NumberColumn) and cell not in unlabelled
            text = cell.names[0] if isinstance(cell, TagList) and cell.names else cell  # it may repeat its one name
            names[cell] = _class_number(text) if is_number else _clean(text)
        except ValueError as error:
            raise TargetError(column.cells.index(cell), str(error)) from None
        if not is_folder or cell == UNKNOWN:
            names[cell] = "" if names[cell] in MISSING else _without_decimals(names[cell])
    # 00002 and 2 are one class, which keeps the spelling that comes first.
    spellings: dict[str, str] = {}
    for cell, name in names.items():
        if name.isdecimal():
            names[cell] = spellings.setdefault(name.lstrip("0"), name)
    if not is_folder:
        _refuse_twins(column, names)
    return [names[cell] for cell in column.cells]


def _clean(text: str) -> str:
    # macOS stores accents apart from their letters; the same word must be the same class.
    return unicodedata.normalize("NFC", printable(text.strip()))


def _without_decimals(name: str) -> str:
    """A spreadsheet's 5.0 or 5,0 is 5, but its 5,000 is not."""
    whole = re.fullmatch(r"(\d+)[.,]0+", name)
    return whole[1] if whole and not re.fullmatch(r"[1-9]\d*[.,]000", name) else name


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


def _refuse_twins(column: Column, names: dict[str, str]) -> None:
    seen: dict[str, str] = {}
    for cell, name in names.items():
        # Single letters are exempt: 'a' and 'A' are two classes of handwriting.
        bare = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name))).casefold().rstrip(".")
        if (twin := seen.setdefault(bare, name)) != name and len(name) > 1:
            cause = f": are {twin!r} and {name!r} one class? Spell them alike, or less alike"
            raise TargetError(column.cells.index(cell), cause)


def _in_order(found: Collection[str], order: list[str]) -> tuple[list[str], dict[str, int]]:
    """The names, and each found class's number. `order` holds the classes themselves, or names for them."""
    named = names_for(found, order)
    if not named and order[0] not in found and is_heading_of_names(order[0]):
        order = order[1:]
    names = list(named.values()) if named else order
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"--classes names {twice[0]!r} twice")
    numbers = {key: number for number, key in enumerate(named or order)}
    if missing := sorted(set(found) - set(numbers)):
        raise DataError(f"--classes leaves out {some([repr(name) for name in missing])}")
    if not named and (unknown := [name for name in order if name not in found]):
        raise DataError(f"--classes names {unknown[0]!r}, which is no class here")
    return names, numbers


def _refuse_stray_word(cells: Sequence[str], names: Set[str]) -> None:
    """One word among class numbers, such as `tbd`, may be a class or a placeholder."""
    others = [name for name in names if not NUMBER.fullmatch(name)]
    if len(others) == 1 and len(names) > 2 and others[0][1:].isalpha():
        remedy = f"give --unknown {shlex.quote(others[0])} if it means no label, or list the classes with --classes"
        raise TargetError(cells.index(others[0]), f"has {others[0]!r} among numbered classes; {remedy}")


def _refuse_lone_marks(column: Column, names: Sequence[str]) -> None:
    """A column of X and empty cells is one tag, or one of several one-hot columns."""
    only_says_yes = names and all(name in MARKS or truth(name) for name in names)
    if only_says_yes and "" in column.cells:
        cause = f"is empty where others have {names[0]!r}, which makes one class; give --task multilabel"
        raise TargetError(column.cells.index(""), f"{cause} if empty means no, or each class's column, as a,b")


def _combination(names: Sequence[str], heading: str) -> str:
    """A name that reads as several tags, or nothing. Sharing words is not enough: `Tomato late blight` is a class."""
    parts = {name: re.findall(r"[^\s;,]+", name) for name in names}
    counts = Counter(word for own in parts.values() for word in own)
    by_rarest = defaultdict(list)  # so that no name is compared with all others
    for own in filter(None, parts.values()):
        by_rarest[min(own, key=counts.__getitem__)].append(set(own))
    phrases = {name: own for name, own in parts.items() if len(own) > 1}
    # A word keeps its place in names of classes, as in `red shirt` and `red dress`. A tag may come first or last.
    may_be_tags = plain(heading) == "tags" or len(names) >= len(counts)
    last_words = {own[-1] for own in phrases.values() if may_be_tags and own[-1] != own[0]}
    for name, own in phrases.items():
        within = [other for word in own for other in by_rarest[word] if other < set(own)]
        is_made_of_others = set(own) == set().union(*within)
        begins_with_a_last_word = own[0] in last_words
        is_several_numbers = all(map(str.isdecimal, name.split()))
        if is_made_of_others or begins_with_a_last_word or is_several_numbers:
            return name
    return next((name for name in names if "|" in name[1:-1]), "")


def why_no_classes(labels: Sequence[str]) -> str:
    """Why such labels, one for each image, are most likely not the classes. Otherwise nothing."""
    names = list(dict.fromkeys(labels))
    if len(names) == 1:
        return f"{names[0]!r} is the only class, so there is nothing to learn"
    if len(names) > max(2, 0.9 * len(labels)):
        counts = f"{len(labels)} images have {len(names)} different labels"
        return f"{counts}, such as {names[0][:40]!r}, as ids, captions or measurements would"
    return ""


def _warnings(cells: Sequence[str]) -> list[str]:
    labels = list(filter(None, cells))
    if cause := why_no_classes(labels):
        return [cause]
    names = list(dict.fromkeys(labels))
    splits = list(filter(split_in, names))
    if len(splits) > len(names) / 2:
        return [f"the classes {some(splits)} are named like splits; are the labels somewhere else?"]
    return []
