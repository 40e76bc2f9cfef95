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
from resattn.data.targets.class_names import name_meant, names_for
from resattn.data.targets.form import (
    IDENTIFIER,
    MARKS,
    MISSING,
    UNKNOWN,
    Answer,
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
    allows_several_labels = True
    outcome_of_disputes = "whose disputed tags are unknown"

    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        lists = [column for column in columns if _flag_fraction(column) < 1]
        mixed = list(filter(_may_be_flags_with_strays, lists))
        flags = [column for column in columns if column not in lists or column in mixed]

        if named := [column for column in lists if _HEADING.fullmatch(column.heading)]:
            are_numbered = len({column.heading.rstrip("0123456789") for column in named}) == 1  # tag1, tag2, ...
            choices = [named] if are_numbered else _each_alone(named)
            filled = [column for column in flags if any(column.cells)]
            flags_are_rivals = len(filled) > 1 and filled != mixed
            return [*choices, flags] if flags_are_rivals else choices

        has_headings = any(column.heading for column in columns)
        if not has_headings and all(map(is_numeric, columns)):
            return [list(columns)]
        if len(flags) > 1 or not lists:
            is_doubtful = mixed and not _are_flags(flags)
            return _each_alone(columns) if is_doubtful else [flags]
        worded = [column for column in lists if not is_numeric(column)]
        return _each_alone(worded or lists)

    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        if _are_flags(columns):
            names = column_names(columns, order)
            values = _read_flags(columns)
            known = _rows_without(columns, MISSING - {"", UNKNOWN})
            note = "a column of 0 and 1 for each"
        else:
            lists, note = _read_lists(columns, order)
            names = _sorted_names(lists)
            values = _as_matrix(lists, names)
            known = _rows_without(columns, MISSING - {""})

        if unlabelled := placeholders(set(names)) - set(order):
            is_tag = np.array([name not in unlabelled for name in names])
            known &= ~np.any(values[:, ~is_tag] == 1, axis=1)
            names = [name for name in names if name not in unlabelled]
            values = values[:, is_tag]
        if order:
            names, values = _in_order(names, values, order)
        if not names:
            raise DataError("no image has a tag")
        known &= ~np.isnan(values).all(axis=1)

        kept = values[known]
        untagged = np.sum(~np.any(kept == 1, axis=1))
        notes = [f"Tags: {note}; {untagged} images have none"]
        if unknown := np.isnan(kept).sum():
            notes.append(f"Unknown: {unknown} of {kept.size} labels, which the loss and the metrics leave out")
        return Targets(names, values, known, notes=notes, warnings=_warnings(names, kept))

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
        rarest = present[:, by_rarity].argmax(axis=1)
        return np.where(present.any(axis=1), rarest, len(by_rarity))

    def summary(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        counts = {"images": (labels > 0).sum(axis=0).tolist()}
        unknown = (labels == UNKNOWN_TAG).sum(axis=0)
        return counts | {"unknown": unknown.tolist()} if unknown.any() else counts

    def groups(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        present = labels > 0
        tagged = {name: np.flatnonzero(column) for name, column in zip(names, present.T, strict=True)}
        return tagged | {"(no tag)": np.flatnonzero(~present.any(axis=1))}

    def settle(self, answers: Sequence[Answer]) -> str:
        given = sorted({tag for answer in answers for tag in answer})
        agreed = [tag for tag in given if all(tag in answer for answer in answers)]
        return TagList(agreed, unknown=[tag for tag in given if tag not in agreed])

    def corrected(self, cell: str, current: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """A tag that was unknown stays so unless it is listed, since `audit` shows only the present ones."""
        as_written = "|".join(names[at] for at in np.flatnonzero(current == 1))
        if cell == as_written:
            return current
        values = np.where(np.isnan(current), current, 0)
        for tag in _typed_tags(cell, names):
            values[names.index(name_meant(tag, names, "tag"))] = 1
        return values


def _typed_tags(cell: str, names: Sequence[str]) -> list[str]:
    """`audit` joins them with |. A person may add commas, which a tag's own name may hold too."""
    tags = []
    for part in map(str.strip, cell.split("|")):
        if part in names:
            tags.append(part)
        else:
            tags += filter(None, map(str.strip, re.split("[,;]", part)))
    return tags


def _each_alone(columns: Sequence[Column]) -> list[list[Column]]:
    return [[column] for column in columns]


def _may_be_flags_with_strays(column: Column) -> bool:
    """One 0 or 1 in a column that is no identifier may make it a tag. Its other cells are then refused."""
    return _flag_fraction(column) > 0 and column.has_repeats and not IDENTIFIER.fullmatch(column.heading)


def _flag(cell: str) -> float | None:
    """1, 0 or -1, in any spelling."""
    text = plain_digits(cell).lower()
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        return number if number in (1, 0, -1) else None
    return _FLAG_WORDS.get(text)


def _are_flags(columns: Sequence[Column]) -> bool:
    """Whether each column is a tag, rather than a list of tags. A stray cell among flags is then refused."""
    are_headed_like_lists = all(_HEADING.fullmatch(column.heading or "label") for column in columns)
    if are_headed_like_lists:
        return len(columns) > 1 and all(_flag_fraction(column) == 1 for column in columns)
    telling = columns if len(columns) == 1 else [column for column in columns if any(column.cells)]
    return any(_flag_fraction(column) >= 0.5 for column in telling)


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
    cells = {cell for column in columns for cell in column.cells}
    has_zeros = any(_flag(cell) == 0 for cell in cells if cell and not cell.isalpha())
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
    texts = list(map(_unparsed_text, rows))
    marks = [mark for mark in "|;," if any(mark in text for text in texts)]
    pieces = list(map(_pieces, texts))
    found = {piece for own in pieces for piece in own}

    keeps_spaces = marks or isinstance(columns[0], FolderColumn)
    tags_in = {}
    for piece in found:
        is_made_of_others = set(piece.split()) <= found
        tags_in[piece] = [piece] if keeps_spaces and not is_made_of_others else piece.split()
    tags_in |= {name: [name] for name in order}
    tags_in |= dict.fromkeys(MISSING, [])

    lists = []
    for cells, own in zip(rows, pieces, strict=True):
        parsed = [cell for cell in cells if isinstance(cell, TagList)]
        tags = [tag for piece in own for tag in tags_in[piece]]
        tags += [tag for cell in parsed for tag in cell.names]
        is_one_parsed_cell = len(parsed) == len(cells) == 1  # which also knows its absent and unknown tags
        lists.append(_cleaned(parsed[0] if is_one_parsed_cell else TagList(tags)))

    separators = [repr(mark) for mark in marks]
    if any(len(tags) > 1 for tags in tags_in.values()):
        separators.append("spaces")
    note = f"names separated by {' and '.join(separators)}" if separators else "given by name"
    return lists, note


def _unparsed_text(cells: Sequence[str]) -> str:
    text = "|".join(cell for cell in cells if not isinstance(cell, TagList))
    return text.strip().removeprefix("[").removesuffix("]")


def _pieces(text: str) -> list[str]:
    return [_clean(piece.strip().strip("'\"")) for piece in re.split("[|;,]", text)]


def _cleaned(tags: TagList) -> TagList:
    """MXNet's lists pad short rows with -1."""
    names = {tag: _clean(tag) for tag in tags.mentioned}
    return tags.renamed({tag: name for tag, name in names.items() if name not in ("", "-1")})


def _clean(name: str) -> str:
    """MXNet's lists write the tag 3 as 3.000000."""
    words = unicodedata.normalize("NFC", printable(name)).split()
    return re.sub(r"^(-?\d+)\.0+$", r"\1", " ".join(words))


def _sorted_names(lists: Sequence[TagList]) -> list[str]:
    spellings: dict[str, str] = {}
    for row, tags in enumerate(lists):
        for name in tags.mentioned:
            folded = name.casefold() if len(name) > 1 else name  # 'a' and 'A' may be two tags
            twin = spellings.setdefault(folded, name)
            if twin != name:
                raise TargetError(row, f"has {name!r}: is that the tag {twin!r}? Spell them alike, or less alike")
    return sorted(spellings.values(), key=_numbers_first)


def _numbers_first(name: str) -> tuple[int, int, str]:
    return (0, int(name), name) if name.isdecimal() else (1, 0, name)


def _as_matrix(lists: Sequence[TagList], names: Sequence[str]) -> np.ndarray:
    if len(lists) * len(names) > MAX_LABELS:
        raise DataError(f"{len(lists):,} images x {len(names):,} tags is past the limit of {MAX_LABELS:,}; keep fewer")
    numbers = {name: k for k, name in enumerate(names)}
    values = np.zeros((len(lists), len(names)), np.float32)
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
    warnings = []
    for who, count in ("no image", 0), ("every image", len(values)):
        if tags := [repr(names[k]) for k in np.flatnonzero(counts == count)]:
            warnings.append(f"{who} has the tag {some(tags)}")
    if len(names) > 1 and counts.max() == 1:
        warnings.append("no two images share a tag; is --label-column right?")
    return warnings
