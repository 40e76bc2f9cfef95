"""Which columns of a table give the split, and what their values mean."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.options import NONE
from resattn.data.sources.table import SPLITS
from resattn.data.sources.tables.headings import choose_column
from resattn.data.sources.tables.listings import Listing
from resattn.data.targets.form import MISSING, Column
from resattn.data.words import LABEL_WORDS, is_about_labels, plain, split_in, splits_in, truth, words

_HEADINGS = frozenset("split set subset dataset partition phase usage fold mode stage".split())
_SHORT = {"tr": "train", "va": "val", "vl": "val", "te": "test", "ts": "test"}  # too short to trust in a file's name


def read_splits(listing: Listing, free: dict[int, Column], wanted: str, labels: Sequence[Column]) -> list[str]:
    """Each row's split, or NONE for one that is none of ours. The columns that give it are taken out of `free`."""
    chosen = listing.take(free, wanted)
    columns = [chosen] if chosen else []
    if not wanted and not listing.numbered:
        unlabelled = {at: column for at, column in free.items() if not any(column is each for each in labels)}
        columns = [free.pop(at) for at in _find_columns(listing, unlabelled, bool(labels))]
    if not columns:
        if listing.split:
            listing.facts.append(f"the {listing.split} split")
        return [listing.split] * len(listing.rows)
    listing.facts.append(f"splits in {listing.titles(columns)}")
    if len(columns) > 1:
        return _marked_splits(columns)
    meanings = _meanings(listing.path, columns[0], bool(chosen))
    if notes := [f"{cell} is {split}" for cell, split in meanings.items() if split and cell.lower() != split]:
        listing.facts[-1] += f", where {some(notes)}"
    return [meanings[cell] or NONE for cell in columns[0].cells]


def _marked_splits(columns: Sequence[Column]) -> list[str]:
    """From a 0/1 column for each split."""
    named = [splits_in(column.heading)[0] for column in columns]
    unmarked = NONE if "train" in named else "train"
    splits = []
    for row in zip(*(column.cells for column in columns), strict=True):
        marked = [split for split, cell in zip(named, row, strict=True) if truth(cell)]
        splits.append(max(marked, default=unmarked))  # val, if it is also marked as train
    return splits


def _find_columns(listing: Listing, free: dict[int, Column], has_labels: bool) -> list[int]:
    """The column that holds names of splits, or else the 0/1 columns that are headed by them."""
    has_labels = has_labels or any(is_about_labels(column.heading) for column in free.values())
    free = {at: column for at, column in free.items() if plain(column.heading) not in LABEL_WORDS}
    if spelled := [at for at, column in free.items() if _spells_splits(column)]:
        return [choose_column(listing.path, listing.columns, "split", "", spelled)]

    flags = [at for at, column in free.items() if _is_flag(column)]
    headed = [at for at in flags if splits_in(free[at].heading)]
    may_be_tags = not has_labels and 0 < len(headed) < len(flags)
    if may_be_tags and not _is_partition([free[at] for at in headed]):
        heading = free[headed[-1]].heading
        is_the_vehicle = len(headed) == 1 and plain(heading) == "train"
        if is_the_vehicle:
            return []
        if {"is", "split"}.isdisjoint(words(heading)):
            raise DataError(_either(listing.path, f"is {heading!r} a split, and not a label?", heading))
    if headed:
        return headed

    coded = [at for at, column in free.items() if _promises_splits(column.heading) and len(set(column.cells)) > 1]
    return [choose_column(listing.path, listing.columns, "split", "", coded)] if coded else []


def _is_partition(columns: Sequence[Column]) -> bool:
    """Whether each row is marked in exactly one of several."""
    rows = zip(*(column.cells for column in columns), strict=True)
    marks = {sum(bool(truth(cell)) for cell in row) for row in rows}
    return len(columns) > 1 and marks == {1}


def _either(path: str, question: str, heading: str) -> str:
    return f"{path}: {question} Give --split-column {shlex.quote(heading)} if so, or else --split-column {NONE}"


def _promises_splits(heading: str) -> bool:
    return plain(heading) in ("split", "partition") or len(_splits_among(words(heading))) > 1


def _splits_among(cells: Iterable[str]) -> set[str]:
    return set(map(_split_of, cells)) - {""}


def _split_of(cell: str) -> str:
    return _SHORT.get(cell.lower()) or split_in(cell)


def _spells_splits(column: Column) -> bool:
    cells = set(column.cells) - MISSING
    if _HEADINGS.intersection(words(column.heading)):
        others = [cell for cell in cells if not _split_of(cell)]
        is_one_split = any(map(split_in, cells)) and len(others) < 2  # under `mode`, train is a vehicle
        return len(_splits_among(cells)) > 1 or is_one_split
    are_splits = all(_split_of(cell) and not _is_path(cell) for cell in cells)  # a path only leads through one
    return are_splits and len(_splits_among(cells)) > 1 and len(cells) < len(column.cells)


def _is_path(cell: str) -> bool:
    return "/" in cell or "." in cell


def _is_flag(column: Column) -> bool:
    return any(column.cells) and None not in map(truth, set(column.cells) - {""})


def _meanings(path: str, column: Column, is_chosen: bool) -> dict[str, str]:
    """The split for each value in the column, or nothing."""
    counts = Counter(column.cells)
    if any(map(_split_of, counts)):
        return {cell: _split_of(cell) for cell in counts}
    codes = sorted(counts)
    by_size = [cell for cell, _ in counts.most_common()]
    if _is_flag(column) and (named := splits_in(column.heading)):
        marked, *others = named
        by_default = "test" if marked == "train" else "train"
        other = others[0] if others else by_default
        if marked == "val" and truth(by_size[0]) and not is_chosen:  # `valid` may as well mean sound
            raise DataError(_either(path, f"does {column.heading!r} mark validation, in most rows?", column.heading))
        return {cell: marked if truth(cell) else other for cell in counts}
    are_two_unequal_parts = len(codes) == 2 and counts[by_size[0]] > counts[by_size[1]] + 1
    if are_two_unequal_parts and (_is_flag(column) or is_chosen):
        return dict(zip(by_size, ("train", "test"), strict=True))
    if is_chosen and set(codes) <= {"0", "1", "2"} and len(codes) != 2:
        return dict(zip("012", SPLITS, strict=True))
    if codes not in (["0", "1", "2"], ["1", "2", "3"]):
        remedy = f"Write train, val and test in it, or give --split-column {NONE}"
        raise DataError(f"{path}: which splits are {some(codes)} in the column {column.heading!r}? {remedy}")
    # Folds are numbered too, but none of them holds as many rows as all the others.
    if not is_chosen and 2 * counts["0"] < counts.total():
        raise DataError(_either(path, f"are {some(codes)} in {column.heading!r} train, val and test?", column.heading))
    return dict(zip(codes, SPLITS, strict=True))
