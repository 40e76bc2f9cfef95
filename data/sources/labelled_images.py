"""One table from image files with class folders, tables or both, read by the user's options and their layout's."""

import hashlib
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.folders import SourcePart, class_in_name
from resattn.data.sources.labels.leads import other_labels, splits_as_classes, unread_sidecars
from resattn.data.sources.labels.name_tables import with_names
from resattn.data.sources.labels.precedence import resolve_labels
from resattn.data.sources.labels.roles import assign_roles
from resattn.data.sources.layouts.registry import apply_layout
from resattn.data.sources.options import NONE
from resattn.data.sources.source import Source
from resattn.data.sources.table import SPLITS, Row, Table, concatenate
from resattn.data.sources.tables.listings import Listing, describe
from resattn.data.sources.tree import File
from resattn.data.targets.form import UNKNOWN
from resattn.data.words import IMAGE_FOLDER_WORDS, plain


def read_labelled_images(source: Source) -> Table:
    given = source.request.options
    source.ignore(given.ignore)
    apply_layout(source)
    request, options, remarks = source.request, source.request.options, source.request.remarks
    roles = assign_roles(source, given)
    tables = roles.tables
    by_folders = [] if options.labels_from == "names" else resolve_labels(source, tables)
    if source.file and tables and not any(table.labels for table in tables):
        _label_by_paths(tables[0], source)
    placed = [row for part in source.parts for row in _rows_of(part, part in by_folders, source)]
    if by_folders:
        remarks.note(f"Labels: the folders in {some([part.folder.path for part in by_folders])}")
    elif options.labels_from == "names":
        remarks.note("Labels: the names of the files")
    if source.parts and source.parts[0].split:
        remarks.note(f"Splits: {some([f'{part.folder.path} is {part.split}' for part in source.parts])}")
    describe(tables, remarks)
    table = _with_groups(_merge(source, placed, tables), source)
    table = replace(table, task=options.task, has_chosen_columns=bool(options.label_column or options.present_column))
    uses_names = options.name_table or not by_folders
    others = []
    if not source.file:
        others = _unread_files(source, roles.used.union(roles.names) if uses_names else roles.used)
        remarks.leave_out("other file", "beside the images", [file.path for file in others])
    table = replace(table, leads=partial(other_labels, source, tables, others))
    if by_folders:
        empty = [name for part in by_folders if part.split in ("", "train") for name in part.empty_classes]
        table = replace(table, declared=empty, keeps_order=False, numbered=False)
    return with_names(table, roles.names, request) if uses_names else table


def _unread_files(source: Source, read: set[str]) -> list[File]:
    """The likeliest to hold labels come first, since only the first few are named."""
    unread = [file for file in source.other_files if not file.may_be_image and file.path not in read]
    return sorted(unread, key=lambda file: (file.suffix != ".csv", file.path.count("/")))


def _rows_of(part: SourcePart, is_labelled: bool, source: Source) -> list[Row]:
    options = source.request.options
    if options.labels_from == "names":
        return [row._replace(cells=class_in_name(row.path)) for row in part.rows]
    if not is_labelled:
        return [row._replace(cells=()) if row.cells else row for row in part.rows]
    rows = [row._replace(cells=(UNKNOWN,)) if set(row.cells) & set(options.unknown) else row for row in part.rows]
    return _with_copies_as_tags(rows) if source.request.form.allows_several_labels else rows


def _with_copies_as_tags(rows: list[Row]) -> list[Row]:
    """An image with several tags lies in each one's folder, with the same name and bytes."""
    names = [os.path.basename(row.path) for row in rows]
    counts = Counter(names)
    gathered: dict[object, Row] = {}
    for name, row in zip(names, rows, strict=True):
        may_be_copy = counts[name] > 1 and row.cells
        key = (name, row.split, hashlib.sha256(row.image.read()).digest()) if may_be_copy else row.path  # type: ignore[union-attr, arg-type]
        first = gathered.get(key)
        gathered[key] = first._replace(cells=(f"{first.cells[0]}|{row.cells[0]}",)) if first else row
    return list(gathered.values())


def _label_by_paths(table: Listing, source: Source) -> None:
    """A list of bare paths leaves the labels to the folders that they lead through."""
    for at, row in enumerate(table.rows):
        names = [name for name in os.path.abspath(row.path).split("/")[:-1] if plain(name) not in IMAGE_FOLDER_WORDS]
        table.rows[at] = row._replace(cells=(names[-1],))
    classes = {row.cells for row in table.rows if not row.missing}
    if len(classes) < 2 and not source.request.split:
        raise DataError(f"{table.path}: it has no labels, and its images lie in no class folders; add a column")
    table.labels, table.note, table.numbered = [""], "labels from its images' folders", False


def _with_groups(table: Table, source: Source) -> Table:
    options = source.request.options
    if pattern := options.group_pattern:
        matches = [pattern.search(source.relative(row.path)) or pattern.search(row.path) for row in table.rows]
        rows = [row._replace(group=match[0] if match else "") for row, match in zip(table.rows, matches, strict=True)]
        table = replace(table, rows=rows)
    wants_groups = pattern or options.group_table or options.group_column not in ("", NONE)
    if wants_groups and source.request.needs_training:
        for row in filter(lambda row: row.split == "train" and not row.group, table.rows):
            cause = "--group-pattern does not match it" if pattern else f"give it one, or give --group-column {NONE}"
            raise DataError(f"{table.name}: {row.path} has no group; {cause}")
    return table


def _merge(source: Source, placed: list[Row], tables: Sequence[Listing]) -> Table:
    """`placed` has each image with its folder's split, and its class if that counts. A listed split outranks it."""
    remarks = source.request.remarks
    labelled = [each.table() for each in tables if each.labels]
    joint = concatenate(source.name, labelled) if labelled else Table(source.name, [])
    labels = _rows_by_image(joint)
    splits = _memberships(source, tables)
    listed_splits = {split for own in splits.values() for split in own}
    listed = [row for each in tables for row in each.rows]
    groups = {row.path: row.group for row in listed if row.group}
    known = {row.path: row for row in placed}
    known |= {row.path: row._replace(cells=(), split="") for row in listed if row.path not in known}
    unplaced = {row.path for each in tables for row in each.unplaced}

    rows: list[Row] = []
    unlisted = []
    unlabelled: dict[str, list[str]] = defaultdict(list)
    for path, row in known.items():
        found = [row] if row.cells else labels.get(path, [])
        folders_split = row.split or "train"
        is_listed = path in splits
        if not is_listed and path in unplaced:  # `describe` has reported it
            continue
        if not is_listed and folders_split in listed_splits:
            unlisted.append(path)
        elif not found and row.missing:
            remarks.skip(path, row.absence)
        else:
            for split in splits.get(path) or [folders_split]:
                unlabelled[split] += [] if found else [path]
                rows += [each._replace(split=split, group=groups.get(path, "")) for each in found]

    if source.request.needs_training or not rows:
        _refuse_splits_without_labels(source, rows, unlabelled)
    if len({len(row.cells) for row in rows}) > 1:
        raise DataError(f"{labelled[0].name}: it gives {len(joint.headings)} labels for an image, and folders give one")
    remarks.leave_out("image", "that no list names", unlisted)
    for split, paths in unlabelled.items():
        remarks.leave_out(f"{split} image", "without labels", paths)
    if not source.file:
        accounted_for = known.keys() | unplaced | {each.path for each in tables}
        outside = [file.path for file in source.top.images() if file.path not in accounted_for]
        remarks.leave_out("file", "outside the set's folders, or masks of its images", outside)
    headings = joint.headings if len(joint.headings) == len(rows[0].cells) else ("",)
    return replace(joint, rows=rows, headings=headings)


def _rows_by_image(joint: Table) -> dict[str, list[Row]]:
    """Each image's rows in the first table that has it. Only a numbered list may repeat an image's labels."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in joint.rows:
        own = rows[row.path]
        if not own:
            own.append(row)
            continue
        is_same_table = own[0].listed_in == row.listed_in
        is_repeat = own[0].cells == row.cells and not joint.numbered
        if is_same_table and not is_repeat:
            own.append(row)
    return rows


def _refuse_splits_without_labels(source: Source, rows: Sequence[Row], unlabelled: dict[str, list[str]]) -> None:
    labelled = {row.split for row in rows}
    if "train" not in labelled:
        raise DataError(_no_labels(source, "train", unlabelled["train"]))
    needs_val = unlabelled["val"] and "val" not in source.request.given_splits
    if needs_val and "val" not in labelled:
        raise DataError(_no_labels(source, "val", unlabelled["val"]))


def _memberships(source: Source, tables: Sequence[Listing]) -> dict[str, list[str]]:
    """Each listed image's splits. Two lists of one split are its pieces, or the same, or else rival folds."""
    lists: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for each in tables:
        for row in filter(lambda row: row.split, each.rows):
            lists[row.split][each.path].add(row.path)
    splits = defaultdict(list)
    for split, own in lists.items():
        members: set[str] = set()
        elsewhere = {path for other in lists if other != split for paths in lists[other].values() for path in paths}
        for name, paths in own.items():
            if _are_folds(members, paths, elsewhere):
                others = [source.relative(other) for each in SPLITS for other in sorted(lists.get(each, []))[1:]]
                command = shlex.join([source.name, *(word for other in others for word in ("--ignore", other))])
                rivals = f"{next(iter(own))} and {name} are two lists of the {split} split"
                raise DataError(f"{rivals}; keep one fold, as in {command}")
            members |= paths
        for path in members:
            splits[path].append(split)
    return splits


def _are_folds(one: set[str], other: set[str], in_other_splits: set[str]) -> bool:
    """Folds may have no image in common, but what one of them trains on, another holds out."""
    if not one or one == other:
        return False
    return bool(one & other or (one | other) & in_other_splits)


def _no_labels(source: Source, split: str, paths: Sequence[str]) -> str:
    lead = unread_sidecars(source.sidecars) or splits_as_classes(source)
    hint = f". {lead}" if lead else ""
    if not paths:
        return f"{source.name}: no images for the train split{hint}"
    names = [name for path in paths for name in class_in_name(path)]
    if 1 < len(set(names)) < len(names):
        hint = f", or --labels-from names for {some(sorted(set(names)), 3)}{hint}"
    if source.tables:
        hint += f". No row of {some([table.path for table in source.tables], 3)} labels them; is --root right?"
    return (
        f"{os.path.dirname(paths[0]) or '.'}: no class folders in it, and no table labels its images; put each class's "
        f"images in a folder of that name, or give a list {'as SOURCE' if split == 'train' else 'with --val'}{hint}"
    )
