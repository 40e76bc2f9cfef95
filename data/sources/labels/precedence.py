"""Where class folders and tables, or two tables, both may label the images: which counts, or a refusal."""

import glob
import os
import re
import shlex
from collections.abc import Collection, Sequence

from resattn.base.errors import DataError
from resattn.data.sources.folders import SourcePart
from resattn.data.sources.options import as_command_line
from resattn.data.sources.source import Source
from resattn.data.sources.tables.listings import Listing
from resattn.data.sources.tree import Folder
from resattn.data.words import IMAGE_FOLDER_WORDS, MASK_WORDS, are_batches, is_about_labels, plain, split_in, words

Cells = tuple[str, ...]
Pairs = set[tuple[Cells, Cells]]  # a table's labels, each with a folder that its images lie in


def resolve_labels(source: Source, tables: Sequence[Listing]) -> list[SourcePart]:
    """The parts that their folders label. A table loses the labels that only repeat those folders."""
    by_folders: list[SourcePart] = []
    in_folders: set[str] = set()
    translation: dict[Cells, Cells] = {}  # from a table's numbers to the folders' names, for the other splits
    for part in source.parts:
        if not part.classes:
            continue
        classes = {row.path: row.cells for row in part.rows if row.cells} if tables else {}
        pairs = {table: _pairs(table, classes) for table in tables}
        shared = [table for table in tables if pairs[table]]
        if any(_outranks_folders(table, part, pairs[table], source) for table in shared if table.labels):
            continue
        for table in shared:
            if table.spare and part.has_classes:
                _refuse_contradiction(source, table, part, pairs[table])
                translation |= dict(pairs[table])
        by_folders.append(part)
        in_folders.update(classes)

    for table in tables:
        if table.labels:
            _follow_folders(table, in_folders, translation)
    _refuse_doubtful_folders(by_folders)
    if by_folders:
        for folder in source.top.walk():
            if any(_is_within(part, folder) for part in by_folders):
                _refuse_class_or_set(source, folder)
    _refuse_rival_tables(source, [table for table in tables if table.spare])
    return by_folders


def rivals(source: Source, table: Listing, labelled: Listing) -> str:
    own, other = (shlex.quote(source.relative(each.path)) for each in (table, labelled))
    return (
        f"{table.path} names the images and may hold labels, as {labelled.path} does; "
        f"give --label-table {other} or --label-table {own}, once for each table of labels"
    )


def _pairs(table: Listing, classes: dict[str, Cells]) -> Pairs:
    return {(row.cells, classes[row.path]) for row in table.rows if row.path in classes}


def _refuse_contradiction(source: Source, table: Listing, part: SourcePart, pairs: Pairs) -> None:
    if table.labels and _is_one_to_one(pairs):
        return
    own = shlex.quote(source.relative(table.path))
    raise DataError(
        f"{table.path} has {table.note or 'columns that may be labels'}, which may contradict the class "
        f"folders in {part.folder.path}; choose with --label-column, or --labels-from folders (with "
        f"--split-table {own} if it gives the splits), or --ignore {own}"
    )


def _follow_folders(table: Listing, in_folders: set[str], translation: dict[Cells, Cells]) -> None:
    """Drop labels that add nothing to the folders, or else give them the folders' names."""
    if all(row.path in in_folders or row.missing for row in table.rows):
        table.drop_labels("it agrees with the folders")
    elif any(row.cells in translation for row in table.rows):
        table.rows = [row._replace(cells=translation.get(row.cells, ("|".join(row.cells),))) for row in table.rows]
        table.labels, table.numbered = [""], False


def _outranks_folders(table: Listing, part: SourcePart, pairs: Pairs, source: Source) -> bool:
    """Whether the user chose it, or the folders are evidently no classes."""
    options = source.request.options
    folders = {name for _, (name,) in pairs}
    is_chosen = options.label_column or (options.label_table and options.labels_from != "sidecars")
    if is_chosen or not part.has_classes or not source.request.takes([each.name for each in part.classes]):
        return True
    if are_batches(folders) or IMAGE_FOLDER_WORDS.issuperset(map(plain, folders)):
        return True
    if _is_one_to_one(pairs):
        return False
    inside = [row for row in table.rows if not row.missing and row.path.startswith(part.folder.join(""))]
    by_parents: Pairs = {(row.cells, (os.path.dirname(row.path),)) for row in inside}
    classes_lie_deeper = len(folders) < len(by_parents) < len(inside) and _is_one_to_one(by_parents)
    if classes_lie_deeper:
        return True
    labels = {cell.lstrip("0") for cells, _ in pairs for cell in cells}
    is_unrelated = labels.isdisjoint(name.lstrip("0") for name in folders)
    return is_unrelated and _are_ids(folders) and any(map(is_about_labels, table.labels))


def _are_ids(folders: Collection[str]) -> bool:
    """Such as 300, P017 or patient_4, and not class_1."""
    patterns = {re.sub(r"\d+", "0", name) for name in folders}
    return len(patterns) == 1 and all("0" in pattern and not is_about_labels(pattern) for pattern in patterns)


def _is_one_to_one(pairs: Pairs) -> bool:
    return len(pairs) == len({left for left, _ in pairs}) == len({right for _, right in pairs})


def _refuse_rival_tables(source: Source, tables: Sequence[Listing]) -> None:
    """Tables that may label the same images must agree."""
    earlier: dict[str, tuple[Cells, Listing]] = {}
    for table in sorted(tables, key=lambda table: not table.labels):
        for row in table.rows if len(tables) > 1 else []:
            cells, first = earlier.setdefault(row.path, (row.cells, table))
            if first is not table and first.labels and cells != row.cells:
                raise DataError(rivals(source, table, first))
        table.refuse_doubt()


def _is_within(part: SourcePart, folder: Folder) -> bool:
    return part.folder.join("").startswith(folder.join(""))


def _refuse_class_or_set(source: Source, folder: Folder) -> None:
    """Beside other folders of images, an `images` or `train` with folders in it may be the set, or one class."""
    inside = folder.with_images()
    named = [each for each in inside if split_in(each.name) or plain(each.name) in IMAGE_FOLDER_WORDS]
    rivals = [each for each in inside if each not in named and MASK_WORDS.isdisjoint(words(each.name))]
    others = [source.relative(each.path) for each in rivals]
    entered = [each for each in named if any(_is_within(part, each) for part in source.parts)]
    sets = entered
    if not entered and not source.request.options.labels_from:
        sets = [each for each in named if len(each.with_images()) > 1]
    if others and sets and len(entered) < 2:
        ignore = shlex.join(word for other in others[:5] for word in ("--ignore", other))
        remedy = "rename it" if entered else "give --labels-from folders"
        raise DataError(f"{sets[0].path}: if this holds the classes, give {ignore}; if it is a class, {remedy}")


def _are_twins(one: SourcePart, other: SourcePart) -> bool:
    """Pieces of one split differ by a number, and hold different files."""

    def names(part: SourcePart) -> set[str]:
        return {row.path.removeprefix(part.folder.path) for row in part.rows[:1000]}

    differ_by_number = re.sub(r"\d+", "", one.folder.path) == re.sub(r"\d+", "", other.folder.path)
    return not differ_by_number or bool(names(one) & names(other))


def _refuse_doubtful_folders(parts: Sequence[SourcePart]) -> None:
    for part in parts:
        for other in parts:
            if other is not part and other.split == part.split and _are_twins(part, other):
                raise DataError(
                    f"{part.folder.path} and {other.folder.path} both look like the {part.split} split; "
                    "give the training folder as SOURCE, and the others with --val and --test"
                )
    if loose := [file.path for part in parts for file in part.loose]:
        raise DataError(_stray_images(loose))


def _stray_images(paths: Sequence[str]) -> str:
    # A bare name would also match the images of that name in the class folders.
    patterns = [glob.escape(path if "/" in path else f"./{path}") for path in paths[:5]]
    ignore = as_command_line({"ignore": patterns}) + (" and so on" if len(paths) > len(patterns) else "")
    if len(paths) == 1:
        return f"{paths[0]}: this image is in no class folder; move it into one, or give {ignore}"
    return f"{paths[0]}: this image is in no class folder, like {len(paths) - 1} more; move them, or give {ignore}"
