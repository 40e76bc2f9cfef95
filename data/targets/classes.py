"""One class for each image: a record holds the class's number."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.targets.class_columns import class_candidates, clean_name, read_classes
from resattn.data.targets.class_doubts import class_warnings, refuse_lone_marks, refuse_stray_word, why_tags
from resattn.data.targets.class_names import loosely, name_meant, names_for, off_by_one_warnings
from resattn.data.targets.form import (
    NUMBER,
    Column,
    FolderColumn,
    TargetError,
    TargetForm,
    Targets,
    placeholders,
)
from resattn.data.words import is_heading_of_names

MAX_UNNAMED_CLASSES = 100_000


class ClassForm(TargetForm):
    task, noun = "classification", "classes"
    has_one_class = True
    advice_on_several_columns = (
        "several, as a,b, are one-hot columns of classes, or need --task multilabel or --task regression"
    )

    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        return class_candidates(columns)

    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        cells = read_classes(columns)
        order = [clean_name(name) for name in order]
        notes = []
        if unlabelled := placeholders(set(cells) - {""}) - set(order):
            notes.append(f"Unlabelled: {some(sorted(map(repr, unlabelled)))}; --classes can keep one as a class")
            cells = ["" if cell in unlabelled else cell for cell in cells]

        found = set(cells) - {""}
        are_numbers = all(map(NUMBER.fullmatch, found))
        names = sorted(found)
        if are_numbers:
            names.sort(key=float)
        numbers = {name: number for number, name in enumerate(names)}

        warnings = class_warnings(cells)
        other_task = ""
        is_one_tables_column = len(columns) == 1 and not isinstance(columns[0], FolderColumn)
        if order:
            names, numbers = _in_order(found, order)
            warnings += [f"--classes: {warning}" for warning in off_by_one_warnings(found, order)]
            if renamed := [f"{cell} is {names[at]}" for cell, at in numbers.items() if cell != names[at]]:
                notes.append(f"Names: {some(renamed, 3)}")
        elif is_one_tables_column:
            refuse_stray_word(cells, found)
            refuse_lone_marks(columns[0], names)
            other_task = why_tags(names, columns[0].heading)

        values = np.array([numbers.get(cell, -1) for cell in cells], np.float32)
        is_ordered = are_numbers or bool(order)
        return Targets(names, values[:, None], values >= 0, is_ordered, notes, warnings, other_task)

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
        by_class = np.argsort(labels, kind="stable")
        ends = np.cumsum(np.bincount(labels, minlength=len(names)))
        return dict(zip(names, np.split(by_class, ends[:-1]), strict=True))

    def corrected(self, cell: str, current: np.ndarray, names: Sequence[str]) -> np.ndarray:
        old = names[int(current[0])]
        new = name_meant(cell, names, "class")
        if len(new) < len(old) and loosely(new) == loosely(old):  # the classes 1.1 and 1.10
            raise DataError(f"has {cell} for {old}, which a spreadsheet may have shortened; delete the line or drop it")
        return np.array([names.index(new)], np.float32)


def _whole_numbers(values: np.ndarray, classes: int) -> np.ndarray:
    if values.shape[1] > 1:
        raise TargetError(0, f"holds {values.shape[1]} labels, and a classifier takes one")
    labels = values[:, 0]
    is_in_range = (labels >= 0) & (labels < classes)
    is_whole = labels == np.floor(labels)
    wrong = np.flatnonzero(~(is_in_range & is_whole))
    if len(wrong):
        raise TargetError(wrong[0], f"has the label {labels[wrong[0]]:g}, not a whole number from 0 to {classes - 1}")
    return labels.astype(np.int64)


def _in_order(found: Collection[str], order: list[str]) -> tuple[list[str], dict[str, int]]:
    """The names, and each found class's number. `order` holds the classes themselves, or names for them."""
    named = names_for(found, order)
    has_heading = order[0] not in found and is_heading_of_names(order[0])
    if has_heading and not named:
        order = order[1:]
    names = list(named.values()) if named else order
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"--classes names {twice[0]!r} twice")
    numbers = {key: number for number, key in enumerate(named or order)}
    if missing := sorted(set(found) - set(numbers)):
        raise DataError(f"--classes leaves out {some([repr(name) for name in missing])}")
    unknown = [name for name in order if name not in found]
    if unknown and not named:
        raise DataError(f"--classes names {unknown[0]!r}, which is no class here")
    return names, numbers
