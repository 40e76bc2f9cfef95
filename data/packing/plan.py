"""From a source's table to what will be packed: each image's target and split, and warnings about them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import Remarks, counted, some
from resattn.data.sources.table import SPLITS, Row, Table
from resattn.data.targets.class_doubts import why_no_classes
from resattn.data.targets.form import (
    NUMBER,
    Column,
    FolderColumn,
    NumberColumn,
    TagList,
    TargetError,
    TargetForm,
    Targets,
)

_NAMES_ON_A_LINE = 12


@dataclass(frozen=True)
class Plan:
    table: Table
    form: TargetForm
    targets: Targets  # a row of values for each of the table's
    splits: dict[str, np.ndarray]  # positions in the table, in the order of the records

    def shuffled(self, seed: int) -> "Plan":
        train = self.splits["train"].tolist()
        order = random.Random(seed).sample(train, len(train))
        return replace(self, splits={**self.splits, "train": np.array(order)})

    def without_missing(self, remarks: Remarks) -> "Plan":
        """They leave last, so that the other images' splits and order do not depend on them."""
        missing = [at for at, row in enumerate(self.table.rows) if row.missing and self.targets.known[at]]
        for row in (self.table.rows[at] for at in missing):
            remarks.skip(row.path, row.absence)
        return self.without(missing) if missing else self

    def without(self, unreadable: Sequence[int]) -> "Plan":
        splits = {name: positions[~np.isin(positions, unreadable)] for name, positions in self.splits.items()}
        for name, positions in splits.items():
            if not len(positions):
                raise DataError(f"{self.table.name}: no image of the {name} split could be read")
        plan = replace(self, splits=splits)
        plan.refuse_untrained_classes("and training no readable image of it")
        return plan

    def is_grouped(self, split: str) -> bool:
        return all(self.table.rows[at].group for at in self.splits[split])

    def counts(self, split: str) -> list[int]:
        """The images of each name, for the kinds of target that count them."""
        return self.form.summary(self._labels(self.splits[split]), self.targets.names).get("images", [])

    def untrained(self) -> list[tuple[str, int]]:
        """Each split and name that has images, while training has none."""
        trained = self.counts("train")
        return [
            (split, at)
            for split in self.splits
            for at, count in enumerate(self.counts(split))
            if count and not trained[at]
        ]

    def refuse_untrained_classes(self, cause: str) -> None:
        """A model cannot predict a class that it was not trained on."""
        if not self.form.has_one_class:
            return
        for split, label in self.untrained():
            first = next(at for at in self.splits[split] if self.targets.values[at, 0] == label)
            place = self.table.rows[first].place
            raise DataError(f"{place}: the {split} split has the class {self.targets.names[label]!r}, {cause}")

    def describe(self, remarks: Remarks) -> None:
        names, trained = self.targets.names, self.counts("train")
        for note in self.targets.notes:
            remarks.note(note)
        shown = [f"{name} ({count})" for name, count in zip(names, trained, strict=True)] if trained else names
        title = self.form.noun.capitalize()
        is_long = remarks.in_full and len(shown) > _NAMES_ON_A_LINE
        remarks.note(remarks.with_list(title, shown) if is_long else f"{title}: {some(shown, _NAMES_ON_A_LINE)}")
        remarks.note("Images: " + ", ".join(f"{len(positions)} {split}" for split, positions in self.splits.items()))
        for warning in [*self.targets.warnings, *self._repeats()]:
            remarks.warn(f"{self.table.name}: {warning}")
        self._describe_groups(remarks)
        if untrained := sorted({names[at] for _, at in self.untrained()}):
            remarks.warn(f"{self.table.name}: no training image has {some(untrained)}")

    def _describe_groups(self, remarks: Remarks) -> None:
        groups = {}
        for split in filter(self.is_grouped, self.splits):
            groups[split] = {self.table.rows[at].group for at in self.splits[split]}
        if groups:
            remarks.note("Groups: " + ", ".join(f"{len(found)} {split}" for split, found in groups.items()))
        trained = groups.pop("train", set())
        held_out = set().union(*groups.values())
        if shared := sorted(trained & held_out):
            remarks.warn(f"{self.table.name}: training shares groups with another split ({some(shared)})")

    def _repeats(self) -> list[str]:
        seen: dict[str, str] = {}
        leaks: list[str] = []
        twice: list[str] = []
        for split, positions in self.splits.items():
            for path in filter(None, (self.table.rows[at].path for at in positions)):
                if path not in seen:
                    seen[path] = split
                elif seen[path] == split:
                    twice.append(path)
                else:
                    leaks.append(path)
        repeats = {"in two splits": leaks, "listed again, and packed again": twice}
        return [f"{counted(len(paths), 'image')} {how} ({some(paths)})" for how, paths in repeats.items() if paths]

    def _labels(self, positions: np.ndarray) -> np.ndarray:
        return self.form.decode(self.targets.values[positions], self.targets.names)


def make_plan(table: Table, form: TargetForm, order: Sequence[str], remarks: Remarks, is_sure: bool = False) -> Plan:
    """`order` is `--classes`. `is_sure` says that the user chose the columns, however many cells they leave empty."""
    if not any(row.split == "train" for row in table.rows):
        raise DataError(f"{table.name}: no images for the train split")
    targets = _encode(table, form, order)
    of_split = np.array([SPLITS.index(row.split) for row in table.rows])

    unlabelled = [table.rows[at] for at in np.flatnonzero(~targets.known)]
    _refuse_unlabelled_training(table, unlabelled, is_sure)
    remarks.leave_out("unlabelled row", "", [row.place for row in unlabelled])
    _refuse_two_labels(table.rows, targets)
    if table.is_guessed and form.has_one_class:
        _refuse_unfound_labels(table, targets)

    splits = {name: np.flatnonzero((of_split == at) & targets.known) for at, name in enumerate(SPLITS)}
    plan = Plan(table, form, targets, {name: positions for name, positions in splits.items() if len(positions)})
    plan.refuse_untrained_classes("which training lacks")
    return plan


def _encode(table: Table, form: TargetForm, order: Sequence[str]) -> Targets:
    kind = _column_kind(table)
    count = len(table.rows)
    cells = [[row.cells[at] for row in table.rows] for at in range(len(table.headings))]
    if len(cells) == 1:  # a class without images keeps its number, by standing in a row that is dropped again
        used = set(cells[0])
        wanted = [name for name in table.declared if not order or name in order]
        cells[0] += [TagList([name]) for name in wanted if name not in used]
    columns = [kind(heading, column) for heading, column in zip(table.headings, cells, strict=True)]
    sources_order = table.declared if table.keeps_order else ()
    try:
        targets = form.encode(columns, order or sources_order)
        if len(cells[0]) > count:  # those rows must not hide that there is only one class
            real_rows = kind(table.headings[0], cells[0][:count])
            targets = replace(targets, warnings=form.encode([real_rows]).warnings)
    except TargetError as error:
        place = table.rows[error.row].place if error.row < count else table.name
        space = "" if str(error).startswith(":") else " "
        raise DataError(f"{place}{space}{error}") from error
    except DataError as error:
        raise DataError(f"{table.name}: {error}") from error
    # A source that numbers its names does not rank them by that.
    is_only_numbered = table.keeps_order and not order and not all(map(str.isdecimal, targets.names))
    ordered = targets.ordered and not is_only_numbered
    return replace(targets, values=targets.values[:count], known=targets.known[:count], ordered=ordered)


def _column_kind(table: Table) -> type[Column]:
    if table.numbered:
        return NumberColumn
    return Column if any(row.listed_in for row in table.rows) else FolderColumn


def _refuse_unlabelled_training(table: Table, unlabelled: Sequence[Row], is_sure: bool) -> None:
    lacking = [row for row in unlabelled if row.split == "train"]
    training = sum(row.split == "train" for row in table.rows)
    is_sure = is_sure or not any(row.listed_in for row in lacking)  # a folder such as no_label leaves no doubt
    too_many = training if is_sure else training / 2
    if len(lacking) >= too_many:
        advice = "nor has any other" if is_sure else "like half of the rows or more; confirm or choose --label-column"
        raise DataError(f"{lacking[0].place} has no label, {advice}")


def _refuse_unfound_labels(table: Table, targets: Targets) -> None:
    """One class, or a class for each image, means that something else was taken for the labels."""

    def labels_of(rows: np.ndarray) -> list[str]:
        return [targets.names[int(number)] for number in targets.values[rows, 0]]

    in_training = targets.known & [row.split == "train" for row in table.rows]
    cause = why_no_classes(labels_of(in_training))
    labels = labels_of(targets.known)
    if not cause or not why_no_classes(labels):  # labels that other splits repeat are classes of one image each
        return
    listed_in = table.rows[0].listed_in.rpartition(": ")[0]
    origin = listed_in or table.name
    if listed_in and len(table.headings) == 1 and table.headings[0]:
        origin += f", column {table.headings[0]!r}"
    if len(set(labels_of(in_training))) == 1:
        remedy = "Add a second class, or give --task classification to pack this one alone"
    elif all(map(NUMBER.fullmatch, set(labels))):
        remedy = "Give --task regression for real numbers, or --task classification if these are the classes"
    else:
        remedy = "Give --task multilabel for lists of tags, or --task classification if these are the classes"
    raise DataError(". ".join([f"{origin}: {cause}", *table.leads(), remedy]))


def _refuse_two_labels(rows: Sequence[Row], targets: Targets) -> None:
    first: dict[str, int] = {}
    for at in np.flatnonzero(targets.known).tolist():
        row = rows[at]
        is_listed = row.listed_in and row.path and not row.missing
        if not is_listed:
            continue
        earlier = first.setdefault(row.path, at)
        agrees = earlier == at or np.array_equal(targets.values[earlier], targets.values[at], equal_nan=True)
        if not agrees:
            other = rows[earlier]
            raise DataError(
                f"{row.place}: {row.path} is {','.join(row.cells)!r} here, and {','.join(other.cells)!r} "
                f"at {other.place}; keep one row, --ignore the image, or give --task multilabel if these are its tags"
            )
