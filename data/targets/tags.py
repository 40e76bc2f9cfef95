"""Any number of tags for each image. A record holds 1, 0 or NaN for each tag: present, absent or unknown."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import printable, some
from resattn.data.targets.class_names import names_for
from resattn.data.targets.form import (
    IDENTIFIER,
    MARKS,
    MISSING,
    UNKNOWN,
    Column,
    FolderColumn,
    TagList,
    TargetError,
    TargetForm,
    Targets,
    column_names,
    is_numeric,
    placeholders,
    plain_digits,
)

UNKNOWN_TAG = -1  # among decoded labels, where NaN would not compare equal to itself
MAX_LABELS = 500_000_000  # images times tags, of which packing holds several copies in float32
_NO_FLAG = MISSING | {"?"}
_FLAG_WORDS = dict.fromkeys(("true", "yes", *MARKS), 1) | dict.fromkeys(("false", "no", ""), 0)
_HEADING = re.compile(r".*(tag|label|class|categor|genre|attribute|finding|keyword|target)(s|es|y|ies)?\W?\d*", re.I)


class TagForm(TargetForm):
    task, noun = "multilabel", "tags"

    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        lists = [column for column in columns if _flag_fraction(column) < 1]
        # One 0 or 1 in a column that is no identifier may make it a tag. Its other cells are then refused.
        mixed = [column for column in lists if _flag_fraction(column) and len(set(column.cells)) < len(column.cells)]
        mixed = [column for column in mixed if not IDENTIFIER.fullmatch(column.heading)]
        flags = [column for column in columns if column not in lists or column in mixed]
        if named := [column for column in lists if _HEADING.fullmatch(column.heading)]:
            numbered = len({column.heading.rstrip("0123456789") for column in named}) == 1  # tag1, tag2, ...
            choices = [named] if numbered else [[column] for column in named]
            filled = [column for column in flags if any(column.cells)]
            return [*choices, flags] if len(filled) > 1 and filled != mixed else choices
        if not any(column.heading for column in columns) and all(map(is_numeric, columns)):
            return [list(columns)]
        if len(flags) > 1 or not lists:
            return [flags] if not mixed or _are_flags(flags) else [[column] for column in columns]
        return [[column] for column in [each for each in lists if not is_numeric(each)] or lists]

    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        if _are_flags(columns):
            names, values = column_names(columns, order), _read_flags(columns)
            known, note = _rows_without(columns, MISSING - {"", UNKNOWN}), "a column of 0 and 1 for each"
        else:
            lists, note = _read_lists(columns, order)
            names = _sorted_names(lists)
            known, values = _rows_without(columns, MISSING - {""}), _as_matrix(lists, names)
        if unlabelled := placeholders(set(names)) - set(order):
            is_tag = np.array([name not in unlabelled for name in names])
            known &= ~np.any(values[:, ~is_tag] == 1, axis=1)
            names, values = [name for name in names if name not in unlabelled], values[:, is_tag]
        if order:
            names, values = _in_order(names, values, order)
        if not names:
            raise DataError("no image has a tag")
        known &= ~np.isnan(values).all(axis=1)
        notes = [f"Tags: {note}; {np.sum(~np.any(values[known] == 1, axis=1))} images have none"]
        if unknown := np.isnan(values[known]).sum():
            notes.append(f"Unknown: {unknown} of {values[known].size} labels, which the loss and the metrics leave out")
        return Targets(names, values, known, notes=notes, warnings=_warnings(names, values[known]))

    def recognises(self, values: np.ndarray) -> bool:
        return values.shape[1] > 1 and bool(np.isin(values, (0, 1)).all())

    def decode(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        unknown = np.isnan(values)
        self.check_rows(values, names, (values == 0) | (values == 1) | unknown, "0 or 1")
        return np.where(unknown, np.float32(UNKNOWN_TAG), values) if unknown.any() else values

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Each image's rarest tag, since those are the ones that a split could lose."""
        present = labels > 0
        by_rarity = np.argsort(present.sum(axis=0), kind="stable")
        return np.where(present.any(axis=1), present[:, by_rarity].argmax(axis=1), len(by_rarity))

    def summary(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        counts = {"images": (labels > 0).sum(axis=0).tolist()}
        unknown = (labels == UNKNOWN_TAG).sum(axis=0)
        return counts | {"unknown": unknown.tolist()} if unknown.any() else counts

    def groups(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        present = labels > 0
        tagged = {name: np.flatnonzero(column) for name, column in zip(names, present.T, strict=True)}
        return tagged | {"(no tag)": np.flatnonzero(~present.any(axis=1))}


def _flag(cell: str) -> float | None:
    """1, 0 or -1, in any spelling."""
    text = plain_digits(cell).lower()
    with suppress(ValueError):
        return number if (number := float(text.replace(",", "."))) in (1, 0, -1) else None
    return _FLAG_WORDS.get(text)


def _are_flags(columns: Sequence[Column]) -> bool:
    """Whether each column is a tag, rather than a list of tags. A stray cell among flags is then refused."""
    fractions = list(map(_flag_fraction, columns))
    if all(_HEADING.fullmatch(column.heading or "label") for column in columns):
        return len(columns) > 1 and min(fractions) == 1
    return any(
        fraction >= 0.5 and (len(columns) == 1 or any(column.cells))
        for fraction, column in zip(fractions, columns, strict=True)
    )


def _flag_fraction(column: Column) -> float:
    """The fraction of the filled cells that are yes or no."""
    if any(isinstance(cell, TagList) for cell in column.cells):
        return 0.0
    cells = {cell.strip(): count for cell, count in Counter(column.cells).items() if cell.strip() not in _NO_FLAG}
    others = sum(count for cell, count in cells.items() if _flag(cell) is None)
    return 1 - others / max(sum(cells.values()), 1)


def _rows_without(columns: Sequence[Column], cells: Set[str]) -> np.ndarray:
    return ~np.any([[cell.strip() in cells for cell in column.cells] for column in columns], axis=0)


def _read_flags(columns: Sequence[Column]) -> np.ndarray:
    """-1 means absent only where nothing else does. Beside 0 it may as well mean uncertain."""
    has_zeros = any(_flag(cell) == 0 for column in columns for cell in set(column.cells) if not cell.isalpha() and cell)
    values = np.empty((len(columns[0].cells), len(columns)), np.float32)
    for at, column in enumerate(columns):
        meanings = {"": 0.0}
        for cell in dict.fromkeys(column.cells):
            text, flag = cell.strip(), _flag(cell)
            is_unclear = flag == -1 and (has_zeros or "" in column.cells)
            if text and text in _NO_FLAG:
                meanings[cell] = np.nan
            elif flag is not None and not is_unclear:
                meanings[cell] = max(flag, 0)
            else:
                cause = f"has {text!r} for the tag {column.heading!r}, whose column takes 0 and 1"
                remedy = f"give --unknown={shlex.quote(text)} if it means uncertain, or choose with --label-column"
                raise TargetError(column.cells.index(cell), f"{cause}; {remedy}")
        values[:, at] = [meanings[cell] for cell in column.cells]
    return values


def _read_lists(columns: Sequence[Column], order: Sequence[str]) -> tuple[list[TagList], str]:
    """Each image's tags, and how they were separated. Beside another separator, a name may hold spaces."""
    rows = list(zip(*(column.cells for column in columns), strict=True))
    texts = ["|".join(cell for cell in cells if not isinstance(cell, TagList)) for cells in rows]
    texts = [text.strip().removeprefix("[").removesuffix("]") for text in texts]
    pieces = [[_clean(name.strip().strip("'\"")) for name in re.split("[|;,]", text)] for text in texts]
    marks = [mark for mark in "|;," if any(mark in text for text in texts)]
    found = {name for names in pieces for name in names}
    keeps_spaces = marks or isinstance(columns[0], FolderColumn)
    words = {name: [name] if keeps_spaces and not set(name.split()) <= found else name.split() for name in found}
    words |= {name: [name] for name in order} | dict.fromkeys(MISSING, [])
    lists = []
    for cells, names in zip(rows, pieces, strict=True):
        given = [cell for cell in cells if isinstance(cell, TagList)]
        tags = [word for name in names for word in words[name]] + [tag for cell in given for tag in cell.names]
        whole = given[0] if len(given) == len(cells) == 1 else TagList(tags)
        # MXNet's lists pad short rows with -1.
        lists.append(whole.renamed({tag: name for tag in whole.mentioned if (name := _clean(tag)) not in ("", "-1")}))
    separators = [repr(mark) for mark in marks]
    if any(len(parts) > 1 for parts in words.values()):
        separators.append("spaces")
    return lists, f"names separated by {' and '.join(separators)}" if separators else "given by name"


def _clean(name: str) -> str:
    """MXNet's lists write the tag 3 as 3.000000."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(unicodedata.normalize("NFC", printable(name)).split()))


def _sorted_names(lists: Sequence[TagList]) -> list[str]:
    spellings: dict[str, str] = {}
    for row, tags in enumerate(lists):
        for name in tags.mentioned:
            if (twin := spellings.setdefault(name.casefold() if len(name) > 1 else name, name)) != name:
                raise TargetError(row, f"has {name!r}: is that the tag {twin!r}? Spell them alike, or less alike")
    return sorted(spellings.values(), key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name))


def _as_matrix(lists: Sequence[TagList], names: Sequence[str]) -> np.ndarray:
    if len(lists) * len(names) > MAX_LABELS:
        raise DataError(f"{len(lists):,} images x {len(names):,} tags is past the limit of {MAX_LABELS:,}; keep fewer")
    numbers, values = {name: k for k, name in enumerate(names)}, np.zeros((len(lists), len(names)), np.float32)
    for row, tags in zip(values, lists, strict=True):
        if not tags.is_complete:
            row[:] = np.nan
        for own, value in (tags.unknown, np.nan), (tags.absent, 0), (tags.names, 1):
            row[[numbers[tag] for tag in own]] = value
    return values


def _in_order(names: list[str], values: np.ndarray, order: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """`order` holds the tags themselves, or names for their numbers or codes."""
    named = names_for(names, order, drops_unused_codes=True)
    numbers = {key: k for k, key in enumerate(named or order)}
    if left_out := sorted(set(names) - set(numbers)):
        raise DataError(f"--classes leaves out the tag {left_out[0]!r}")
    ordered = np.zeros((len(values), len(named or order)), np.float32)
    ordered[:, [numbers[name] for name in names]] = values
    return list(named.values() or order), ordered


def _warnings(names: Sequence[str], values: np.ndarray) -> list[str]:
    counts = np.sum(values == 1, axis=0)
    warnings = [
        f"{who} has the tag {some([repr(names[k]) for k in np.flatnonzero(counts == count)])}"
        for who, count in (("no image", 0), ("every image", len(values)))
        if np.any(counts == count)
    ]
    if counts.max() == 1 < len(counts):
        warnings.append("no two images share a tag; is --label-column right?")
    return warnings
