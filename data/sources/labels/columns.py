"""The table reader, step two: the columns of labels, splits and groups, and one row for each image."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from resattn.base.errors import DataError
from resattn.base.messages import counted, some
from resattn.data.sources.labels.split_columns import read_splits
from resattn.data.sources.labels.votes import settle_votes
from resattn.data.sources.options import NONE
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.table import Row
from resattn.data.sources.tables.headings import find_column, split_commas, unclear
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.nested import cell_value, leaf_paths, quoted, search
from resattn.data.sources.tables.sheets import as_cell
from resattn.data.targets.form import MISSING, UNKNOWN, Column, TagList, plain_digits
from resattn.data.words import is_about_labels, plain, truth

_FILLER = re.compile(r"((unnamed|column)\d+)?")  # the headings that pandas and Excel give to empty columns
_LAST_KEY = re.compile(r'(?P<start>.+?)\.(?P<last>\w+|"[^"]+")')
_PRESENCE_MARKS = {"present": True, "positive": True, "absent": False, "negative": False, "-1": False}
_PRESENCE_WORDS = frozenset("present ispresent presence confidence positive ispositive verified answer score".split())


def read_columns(listing: Listing, request: ReadRequest, may_label: bool = True) -> None:
    """Give the listing's rows their cells, splits and groups. Each step takes its columns out of `free`."""
    options, count = request.options, len(listing.rows)
    if may_label:
        listing.columns = [_with_unknown(column, options.unknown) for column in listing.columns]
    free = _free_columns(listing)
    named = _named_columns(listing, options.label_column) if may_label else []
    groups = _read_groups(listing, free, options.group_column)
    splits = read_splits(listing, free, options.split_column, named)
    presence = listing.take(free, options.present_column) if may_label else None
    labels = _read_labels(listing, list(free.values()), named, request) if may_label else []
    cells = zip(*(column.cells for column in labels), strict=True) if labels else [()] * count
    rows = [
        Row(row.image, own, split, group, row.listed_in, row.line, row.missing)
        for row, own, split, group in zip(listing.rows, cells, splits, groups, strict=True)
    ]
    if not listing.numbered:
        rows = _one_row_for_each_image(rows, presence, request)
    if len(rows) < count:
        listing.facts.append(f"{count} rows for {counted(len({row.path for row in rows}), 'image')}")
    listing.rows = [row for row in rows if row.split != NONE]
    listing.unplaced = [row for row in rows if row.split == NONE]


def _free_columns(listing: Listing) -> dict[int, Column]:
    files = (listing.file_at, *listing.more_files)
    free = {at: column for at, column in enumerate(listing.columns) if at not in files}
    if any(listing.headings):
        return {at: column for at, column in free.items() if not _is_filler(column)}
    return free


def _is_filler(column: Column) -> bool:
    return not any(column.cells) and bool(_FILLER.fullmatch(plain(column.heading)))


def _read_groups(listing: Listing, free: dict[int, Column], wanted: str) -> list[str]:
    is_held_out = listing.split in ("val", "test")
    if listing.more_files and not wanted and not is_held_out:
        listing.facts.append("a row's images are a group")
        return [row.place for row in listing.rows]
    column = None if is_held_out else listing.take(free, wanted)
    if not column:
        return [""] * len(listing.rows)
    if "" in column.cells:
        raise DataError(f"{listing.rows[column.cells.index('')].place} has no group")
    listing.facts.append(f"groups in {listing.titles([column])}")
    return [cell.casefold() for cell in column.cells]


def _read_labels(listing: Listing, free: list[Column], named: list[Column], request: ReadRequest) -> list[Column]:
    """A doubt is only kept, since the table may turn out to be needed for another role."""
    listing.spare = [column for column in free if any(column.cells)]
    try:
        labels = named or _find_labels(listing, free, request)
        if not labels:
            return []
        headings = {column.heading for column in labels}
        unused = [column for column in listing.spare if column.heading not in headings]
        note = f"labels in {listing.titles(labels)}"
        labels = [settle_votes(listing, column, request) for column in labels]
        labels = _plain_labels(listing, labels, request)
        if len(labels) == 1 and not request.options.present_column:
            _refuse_unread_presence(listing, unused)
    except DataError as error:
        listing.doubt = str(error)
        return []
    listing.labels = [column.heading for column in labels]
    others = [repr(each.heading) for each in unused if each.heading]
    listing.note = f"{note}, and not {some(others)}" if others else note
    return labels


def _named_columns(listing: Listing, wanted: Sequence[str]) -> list[Column]:
    """Those of `--label-column`, if the table has all of them. A heading or a JMESPath may hold a comma itself."""
    columns = []
    for text in wanted:
        parts = split_commas([text], listing.headings)
        found = [column for part in parts if (column := _named_column(listing, part))]
        if len(found) == len(parts):
            columns += found
        elif whole := _searched_column(listing, text):
            columns.append(whole)
        else:
            return []
    return _headed_by_last_keys(columns, listing.headings) if len(columns) > 1 else columns


def _named_column(listing: Listing, wanted: str) -> Column | None:
    at = find_column(listing.headings, wanted)
    return _searched_column(listing, wanted) if at is None else listing.columns[at]


def _searched_column(listing: Listing, path: str) -> Column | None:
    if not (values := search(path, listing.columns)):
        return None
    lists = [[value] if isinstance(value, str) else value for value in values]
    return Column(path, [UNKNOWN if value is None else as_cell(value) for value in lists])


def _headed_by_last_keys(columns: list[Column], headings: Sequence[str]) -> list[Column]:
    """Keys of one object, as in `flags.cat,flags.dog`, are the classes cat and dog."""
    matches = [_LAST_KEY.fullmatch(column.heading) for column in columns if column.heading not in headings]
    keys = [match for match in matches if match]
    if len(keys) < len(columns) or len({key["start"] for key in keys}) > 1:
        return columns
    return [Column(key["last"].strip('"'), column.cells) for key, column in zip(keys, columns, strict=True)]


def _find_labels(listing: Listing, free: list[Column], request: ReadRequest) -> list[Column]:
    if wanted := request.options.label_column:
        raise DataError(unclear(listing.path, listing.columns, "label", ",".join(wanted)))
    if listing.numbered:
        return [column for column in free if column is not listing.columns[0]]
    training_has_headings = request.known_headings and all(request.known_headings)
    if training_has_headings and any(listing.headings):
        by_name = {plain(column.heading): column for column in free}
        if all(plain(heading) in by_name for heading in request.known_headings):
            return [by_name[plain(heading)] for heading in request.known_headings]
        free = [column for column in free if is_about_labels(column.heading)]
    if not any(any(column.cells) for column in free):
        return []
    choices = list(filter(None, request.form.candidates(free)))
    if len(choices) > 1:
        choices = [each for each in choices if len(each) == 1 and set(each[0].cells) <= request.known_classes]
    if len(choices) != 1:
        others = [at for at, column in enumerate(listing.columns) if any(column is each for each in free)]
        problem = unclear(listing.path, listing.columns, "label", "", others)
        raise DataError(f"{problem}; {request.form.advice_on_several_columns}")
    return choices[0]


def _with_unknown(column: Column, values: Sequence[str]) -> Column:
    """A number matches in any spelling."""

    def key(cell: str) -> str | float:
        with suppress(ValueError):
            return cell if cell in MISSING else float(plain_digits(cell).replace(",", "."))
        return cell

    keys = set(map(key, values))
    if not keys:
        return column
    unknown = {cell for cell in set(column.cells) if key(cell) in keys}
    if not unknown:
        return column
    return Column(column.heading, [UNKNOWN if cell in unknown else cell for cell in column.cells])


def _plain_labels(listing: Listing, columns: list[Column], request: ReadRequest) -> list[Column]:
    """Cells that hold lists or objects are parsed, and a lone column of vectors becomes a column for each item."""
    columns = [_parsed(listing, _with_unknown(column, request.options.unknown)) for column in columns]
    if len(columns) > 1:
        return columns
    vectors = [cell.names for cell in columns[0].cells if isinstance(cell, TagList)]
    lengths = set(map(len, vectors))
    are_vectors = len(vectors) == len(listing.rows) and len(lengths) == 1 and min(lengths) > 1
    if not are_vectors:
        return columns
    is_multi_hot = all(truth(item) is not None for vector in vectors for item in vector)
    if is_multi_hot or request.form.holds_measurements:
        return [Column("", cells) for cells in zip(*vectors, strict=True)]
    return columns


def _parsed(listing: Listing, column: Column) -> Column:
    """Flat lists, and objects of true and false, become tags. Other JSON is refused."""
    heading = column.heading

    @cache
    def parse(cell: str) -> str:
        value = cell_value(cell)
        if not isinstance(value, list | dict):
            return cell
        if isinstance(value, dict) and all(isinstance(flag, bool) for flag in value.values()):
            return _true_keys(value)
        if isinstance(tags := as_cell(value), TagList):
            return tags
        start = quoted(heading) if heading in listing.headings else f"({heading})"
        paths = list(dict.fromkeys(shlex.quote(path) for path, _ in leaf_paths(value, start)))
        remedy = f"give --label-column a JMESPath to the labels, such as {some(paths, 12)}"
        raise DataError(f"{listing.path}: the column {heading!r} holds JSON; {remedy}")

    return Column(heading, [parse(cell) if cell.startswith(("[", "{")) else cell for cell in column.cells])


def _true_keys(flags: dict[str, bool]) -> str:
    """labelme's `__ignore__` is no class: it marks an image that is not to be used."""
    if not flags or flags.get("__ignore__"):
        return UNKNOWN
    names = {str(key): flag for key, flag in flags.items() if key != "__ignore__"}
    return TagList([name for name in names if names[name]], [name for name in names if not names[name]])


def _refuse_unread_presence(listing: Listing, unused: Sequence[Column]) -> None:
    """A column beside one of tag names may say that the tag is absent: by its heading, or if it varies in an image."""
    paths = [row.path for row in listing.rows]
    for column in unused:
        votes = set(map(_vote, set(column.cells) - MISSING))
        if False not in votes:
            continue
        is_headed_so = plain(column.heading) in _PRESENCE_WORDS
        varies_in_an_image = len(set(zip(paths, column.cells, strict=True))) > len(set(paths))
        if is_headed_so or (varies_in_an_image and None not in votes):
            raise DataError(
                f"{listing.path}: does {column.heading!r} say whether each row's label is present? "
                f"Give --present-column {shlex.quote(column.heading)} if so, or else --present-column {NONE}"
            )


def _vote(mark: str) -> bool | None:
    return _PRESENCE_MARKS.get(mark.lower(), truth(mark))


def _one_row_for_each_image(rows: list[Row], presence: Column | None, request: ReadRequest) -> list[Row]:
    """An image's tags are gathered, and repeated rows dropped. Rows that disagree stay, to be refused."""
    positions = defaultdict(list)
    for at, row in enumerate(rows):
        positions[row.path, row.split].append(at)
    marks = presence.cells if presence else ()
    if not marks and len(positions) == len(rows):
        return rows
    if "-1" in marks and any(truth(mark) is False for mark in set(marks)):
        raise DataError(f"{rows[marks.index('-1')].place} has -1 beside 0; give --unknown=-1 if it means uncertain")
    if marks and len(rows[0].cells) > 1:
        raise DataError(f"{rows[0].place}: --present-column goes with one column of labels; choose --label-column")
    merged = []
    for own in positions.values():
        first = rows[own[0]]
        distinct = list({rows[at].cells: rows[at] for at in reversed(own)}.values())  # the first row of each label
        if marks and first.cells:
            tags = _marked_tags([(rows[at], marks[at]) for at in own], not request.options.unlisted_unknown)
            merged.append(first._replace(cells=(tags,)))
        elif len(distinct) > 1 and len(first.cells) == 1 and request.form.allows_several_labels:
            merged.append(first._replace(cells=(_gathered_tags(distinct),)))
        else:
            merged += sorted(distinct, key=lambda row: row.line)
    return merged


def _gathered_tags(rows: Sequence[Row]) -> str:
    cells = [row.cells[0] for row in rows if row.cells[0] not in MISSING]
    names = [name for cell in cells for name in getattr(cell, "names", [cell])]
    is_parsed = all(isinstance(cell, TagList) for cell in cells)
    return TagList(names) if is_parsed else "|".join(names)


def _marked_tags(rows: Sequence[tuple[Row, str]], is_complete: bool) -> TagList:
    """A tag that one row calls present and another absent is unknown."""
    votes: dict[str, set[bool | None]] = defaultdict(set)
    for row, mark in rows:
        vote = _vote(mark)
        if vote is None and mark not in MISSING and mark != "?":
            remedy = f"it takes 1 and 0, and --unknown={shlex.quote(mark)} if that means uncertain"
            raise DataError(f"{row.place} has {mark!r} in --present-column; {remedy}")
        if row.cells[0] not in MISSING:
            votes[str(row.cells[0])] |= {vote} - {None}
    present = [tag for tag in votes if votes[tag] == {True}]
    absent = [tag for tag in votes if votes[tag] == {False}]
    unknown = [tag for tag in votes if len(votes[tag]) != 1]
    return TagList(present, absent, unknown, is_complete)
