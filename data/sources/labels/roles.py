"""Which table gives the labels, splits, groups or names. A table that names the images and has none is refused."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.labels.columns import read_columns
from resattn.data.sources.labels.label_files import read_in_order, read_sidecars, read_tag_lists
from resattn.data.sources.labels.name_tables import name_lines
from resattn.data.sources.labels.precedence import rivals
from resattn.data.sources.options import NONE, SourceOptions, flag_of
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.source import Source, nested_names
from resattn.data.sources.table import SPLITS
from resattn.data.sources.tables.headings import find_column, split_commas, unclear
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tables.sheets import SHEETS, Sheet, has_image
from resattn.data.sources.tables.table_file import TableFile
from resattn.data.sources.tree import File
from resattn.data.targets.form import Column
from resattn.data.words import BOX_WORDS, FILE_WORDS, NAME_TABLE_WORDS, is_about_labels, plain, splits_in, words

_GEOMETRY = re.compile(r"(b?box|image|img)?([xy](min|max|\d)?|[wh]|width|height|left|top|right|bottom)|b?box(es)?")
_TABLE_OPTIONS = "root only_found hashed_names file_column label_column split_column group_column present_column"
_LOOSE_KINDS = (".txt", ".mat", ".xml", ".yaml", ".yml", ".manifest")  # these mostly hold something other than a table


@dataclass
class Roles:
    names: dict[str, list[str]]  # the lines of each file of class names
    used: set[str]  # the paths of the files behind `tables`
    tables: list[Listing] = field(default_factory=list)  # of labels, splits and groups


def assign_roles(source: Source, given: SourceOptions) -> Roles:
    """`given` has the user's own options, and the source's request also those of its layout."""
    request, options = source.request, source.request.options
    labels, splits, groups, names = (source.chosen(f"{role}_table") for role in ("label", "split", "group", "name"))
    is_alone = source.file and len(source.tables) == 1
    if is_alone:
        labels = labels or source.tables
    if options.labels_from == "sidecars":  # its pattern may also match a file such as classes.txt
        labels = [table for table in labels if source.anywhere.has_name(table.stem)] or labels
    chosen = {*labels, *splits, *groups}
    roles = Roles({table.path: name_lines(table) for table in names}, {table.file.path for table in chosen})
    rest = [] if options.labels_from == "folders" else source.tables
    found = _find_listings(source, [table for table in rest if table not in chosen and table not in names], roles)

    if options.labels_from == "order":
        listings, splits = read_in_order(source, labels, splits), []
    elif options.labels_from == "sidecars":
        listings = read_sidecars(source, labels)
    elif options.labels_from == "lists":
        listings = read_tag_lists(source, labels)
    else:
        listings = list(map(source.required_listing, labels))
    others = _join_by_key(source, listings, found, roles)
    if splits or is_alone:  # then a table's name does not give its split
        for listing in listings:
            listing.split = ""

    if source.parts and not request.known_classes:
        request = replace(request, known_classes={folder.name for folder in source.parts[0].classes})
    if splits:
        request = request.with_options(split_column=NONE)
    if groups:
        request = request.with_options(group_column=NONE)
    roles.tables = _read_all(listings, request)
    for table in roles.tables:
        table.refuse_doubt()
    for role, tables in ("split", splits), ("group", groups):
        roles.tables += [_read_role(source.required_listing(table), source.request, role) for table in tables]

    if labels or options.labels_from:
        request = request.with_options(label_column=[], present_column="")
    for table in _read_all(others, request):
        chosen_column_is_elsewhere = given.label_column and (labels or not table.labels)
        if given.label_table or given.labels_from or chosen_column_is_elsewhere:
            table.drop_labels("its other columns are not read" if table.spare else "")
        elif _holds_boxes(table, request):
            table.drop_labels("its boxes are not read")
        elif labels and table.spare:
            raise DataError(rivals(source, table, roles.tables[0]))
        roles.tables.append(table)
    refuse_idle_options(source.name, source.request, roles.tables)
    return roles


def _find_listings(source: Source, tables: Sequence[TableFile], roles: Roles) -> dict[TableFile, Listing | None]:
    """The listing of each table that names images. Tables of class names go into `roles`."""
    found: dict[TableFile, Listing | None] = {}
    for table in tables:
        is_read = table.kind in (*SHEETS, "")
        try:
            listing = source.listing(table) if is_read else None
            if not listing and source.mentions_images(table):
                advice = nested_names(table) if is_read else ""
                cause = advice or "it names images, and cannot be read as a table; save it as CSV"
                raise DataError(f"{table.path}: {cause}")
        except DataError as error:
            is_optional = table.kind in _LOOSE_KINDS or _is_called_names(table)
            if not is_optional or source.mentions_images(table):
                raise DataError(f"{error}. --ignore {shlex.quote(source.glob_of(table))} leaves it out") from error
            if not _is_called_names(table):
                source.request.remarks.warn(f"not used: {error}")
                continue
            listing = None
        if not _holds_names(source, table, listing):
            found[table] = listing
        elif not source.request.options.name_table:
            with suppress(DataError):  # then it is listed as unused
                roles.names[table.path] = name_lines(table)
    return found


def _is_called_names(table: TableFile, *more: str) -> bool:
    is_called_so = not NAME_TABLE_WORDS.union(more).isdisjoint([*words(table.stem), plain(table.stem)])
    return (is_called_so or table.kind == ".names") and not splits_in(table.stem)


def _holds_names(source: Source, table: TableFile, listing: Listing | None) -> bool:
    """Class numbers may fit images by chance. A file called `labels` holds names only if it repeats nothing."""
    is_called_so = _is_called_names(table, "label", "labels", "class", "meta")
    if not is_called_so or not listing:
        return is_called_so
    files = listing.columns[listing.file_at]
    lines = len({row.line for row in listing.rows})
    if lines < len(listing.rows):  # it names folders, as a list of classes does
        return all(len(set(column.cells)) == lines for column in listing.columns if column is not files)
    surely_names_files = has_image(files.cells) or plain(files.heading) in FILE_WORDS
    if surely_names_files or lines >= len(source.images):
        return False
    has_words = any(column.cells[0][:1].isalpha() for column in listing.columns)
    is_distinct = all(len(set(column.cells)) == lines for column in listing.columns)
    return (is_distinct and has_words) or (_is_called_names(table) and listing.names_by_number)


def _join_by_key(
    source: Source, chosen: list[Listing], found: dict[TableFile, Listing | None], roles: Roles
) -> list[Listing]:
    """Tables that name no files add their columns to a listing that has their keys, as in CUB-200.

    Returns the found listings that remain.
    """
    keyed = [table for table, listing in found.items() if not listing or listing.names_by_number]
    keyed += [table for table in source.tables if table.path in roles.names]
    if source.file and len(chosen) == 1 and _is_keys_and_paths(chosen[0]):  # its labels are in its neighbours
        beside = [table for table in source.matching("*.txt") if table.path != source.name]
        keyed = [table for table in beside if not _is_called_names(table)]
        if any(_columns_by_key(table, chosen[0].columns[0]) for table in keyed):
            roles.names |= {table.path: name_lines(table) for table in beside if table not in keyed}
    joined: list[TableFile] = []
    for listing in *chosen, *filter(None, found.values()):
        others = (column for at, column in enumerate(listing.columns) if at != listing.file_at)
        key = next((column for column in others if not column.has_repeats), None)
        if not key or listing.numbered or listing.names_by_number:
            continue
        if added := {table: own for table in keyed if (own := _columns_by_key(table, key))}:
            listing.columns += [column for own in added.values() for column in own]
            listing.facts.append(f"joined with {some([table.file.name for table in added])}")
            joined += added
    for table in joined:
        roles.names.pop(table.path, None)
    listings = {table: each for table, each in found.items() if each and table not in joined and _names_images(each)}
    roles.used |= {table.file.path for table in (*joined, *listings)}
    return list(listings.values())


def _is_keys_and_paths(listing: Listing) -> bool:
    return listing.headings == ["", ""] and listing.file_at == 1


def _names_images(listing: Listing) -> bool:
    """Bare numbers count as names of images if their heading says so, or if they are distinct."""
    files = listing.columns[listing.file_at]
    is_headed = plain(files.heading) in FILE_WORDS or plain(files.heading).endswith("id")
    return not listing.names_by_number or is_headed or not files.has_repeats


def _columns_by_key(table: TableFile, key: Column) -> list[Column]:
    """A file with a header joins by the key's heading. One without must begin each line with a key, and have all."""
    with suppress(DataError):
        for sheet in filter(_may_be_keyed, table.sheets()):
            if key.heading:
                columns = sheet.columns()
                key_at = find_column([column.heading for column in columns], key.heading)
            else:
                columns = _headed_by_name(sheet, table.stem).columns()
                key_at = 0
            if key_at is None:
                continue
            keys = columns.pop(key_at)
            rows = {cell: row for row, cell in enumerate(keys.cells)}
            is_match = not rows.keys().isdisjoint(key.cells) if key.heading else rows.keys() == set(key.cells)
            if is_match and not keys.has_repeats:
                order = [rows.get(cell) for cell in key.cells]
                return [_reordered(column, order) for column in columns]
    return []


def _may_be_keyed(sheet: Sheet) -> bool:
    """Its lines have one width, with room for a key and a value, and name no files."""
    widths = {len(cells) for _, cells in sheet.lines}
    return len(widths) == 1 and min(widths) > 1 and not has_image(sheet.lines[-1][1])


def _headed_by_name(sheet: Sheet, name: str) -> Sheet:
    width = len(sheet.lines[0][1])
    return replace(sheet, headings=[name if width == 2 else f"{name} {number}" for number in range(width)])


def _reordered(column: Column, rows: Sequence[int | None]) -> Column:
    return Column(column.heading, ["" if row is None else column.cells[row] for row in rows])


def _read_all(listings: Sequence[Listing], request: ReadRequest) -> list[Listing]:
    """Training's first, since the other splits follow its choice of columns."""
    if any(each.split == "val" for each in listings):  # then a list of both only repeats the two
        listings = [each for each in listings if splits_in(File(each.path).stem) != ["train", "val"]]
    listings = sorted(listings, key=lambda listing: SPLITS.index(listing.split or "train"))
    for listing in listings:
        trained = next((each.labels for each in listings if each.labels), ())
        follows = trained and listing.split in ("val", "test")
        read_columns(listing, replace(request, known_headings=trained) if follows else request)
        if follows and not (listing.labels or listing.doubt):
            listing.drop_labels()
    return listings


def _read_role(listing: Listing, request: ReadRequest, role: str) -> Listing:
    """A table that was given for one role needs no column option if it has one column beside the files."""
    if role != "split":
        listing.split = ""
    wanted = getattr(request.options, f"{role}_column")
    if not wanted and len(listing.columns) == 2 and not listing.split:
        wanted = "2" if listing.file_at == 0 else "1"
    columns = {"split_column": NONE, "group_column": NONE, f"{role}_column": wanted}
    read_columns(listing, request.with_options(**columns), may_label=False)
    if not any(getattr(row, role) for row in listing.rows):
        raise DataError(unclear(listing.path, listing.columns, role))
    return listing


def _holds_boxes(table: Listing, request: ReadRequest) -> bool:
    """Unless it also has a column that is headed like labels, or that holds training's classes."""
    if any(is_about_labels(each.heading) or set(each.cells) <= request.known_classes for each in table.spare):
        return False
    is_geometry = len(table.spare) > 1 and all(_GEOMETRY.fullmatch(plain(each.heading)) for each in table.spare)
    is_called_so = bool(BOX_WORDS.intersection(words(File(table.path).stem)))
    return is_called_so or (is_geometry and not request.form.holds_measurements)


def refuse_idle_options(name: str, request: ReadRequest, tables: Sequence[Listing]) -> None:
    """An option for tables needs one, and a column that it names must be in one of them."""
    options = request.options
    if not tables and not request.split:
        for option in _TABLE_OPTIONS.split():
            value = getattr(options, option)
            if value and value != NONE:
                raise DataError(f"{name}: {flag_of(option)} is for a table of the images, and it has none")
    if tables and options.label_column and not any(table.labels for table in tables):
        doubt = next(filter(None, (table.doubt for table in tables)), "")
        raise DataError(doubt or f"{tables[0].path}: it has no labels")
    if options.unlisted_unknown and options.present_column in ("", NONE):
        raise DataError("--unlisted-unknown has no effect without --present-column")
    if tables:
        _refuse_unknown_columns(tables, options)


def _refuse_unknown_columns(tables: Sequence[Listing], options: SourceOptions) -> None:
    headings = [heading for table in tables for heading in table.headings]
    wanted = [("file", column) for column in split_commas(options.file_column, headings)]
    for role in "split", "group", "present":
        column = getattr(options, f"{role}_column")
        if column not in ("", NONE):
            wanted.append((role, column))
    for role, column in wanted:
        if all(find_column(table.headings, column) is None for table in tables):
            raise DataError(unclear(tables[0].path, tables[0].columns, role, column))
