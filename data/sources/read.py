"""Choose the reader for a source, and bring it and those of `--val` and `--test` down to one table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from resattn.base.errors import DataError
from resattn.base.messages import some
from resattn.data.sources.arrays import holds_arrays, read_arrays, same_set
from resattn.data.sources.cifar import read_cifar
from resattn.data.sources.folders import PREVIEWS
from resattn.data.sources.labelled_images import read_labelled_images
from resattn.data.sources.labels.columns import read_columns
from resattn.data.sources.labels.leads import unread_columns
from resattn.data.sources.labels.roles import refuse_idle_options
from resattn.data.sources.named import NAMES, read_named
from resattn.data.sources.options import SourceOptions, flag_of
from resattn.data.sources.request import ReadRequest
from resattn.data.sources.source import Source
from resattn.data.sources.table import SPLITS, Table, concatenate
from resattn.data.sources.tables.listings import Listing, describe
from resattn.data.sources.tables.parquet import read_embedded
from resattn.data.sources.tables.sheets import SHEETS
from resattn.data.sources.tree import File, Folder
from resattn.data.words import split_in_path

_OTHER_FORMATS = {
    **dict.fromkeys((".7z", ".rar"), "only zip and tar are read; unpack it and give the folder"),
    **dict.fromkeys((".h5", ".hdf5", ".pt", ".pkl"), "this format is not read; save its images and labels as an .npz"),
    ".rec": "these are records already; give them to --data",
}
_ARRAY_OPTIONS = ("file_column", "label_column")
_PARQUET_OPTIONS = (*_ARRAY_OPTIONS, "split_column", "group_column", "unknown")


def read_source(name: str, others: Mapping[str, Path], downloads: Path, request: ReadRequest) -> Table:
    """`others` has the splits that come from sources of their own."""
    if request.options.root and not request.root:
        request = replace(request, root=request.archives.open_path(request.options.root))
    if os.path.lexists(name):
        main = _read(Path(name), replace(request, given_splits=list(others)))
    elif (known := name.lower().replace("-", "")) in NAMES:
        main = _only_with(read_named(known, downloads, request.archives, request.seed), request)
    else:
        raise DataError(f"{name}: no such file or folder, and not one of {', '.join(NAMES)}")
    is_confirmed = request.options.task or request.options.classes
    main = replace(main, is_guessed=request.needs_training and not is_confirmed and not _is_held_out(main))
    return _with_other_splits(main, others, request) if others else main


def _with_other_splits(main: Table, others: Mapping[str, Path], request: ReadRequest) -> Table:
    replaced = [row.place for row in main.rows if row.split in others]
    request.remarks.leave_out("image", f"in favour of --{' and --'.join(others)}", replaced)
    tables = [replace(main, rows=[row for row in main.rows if row.split not in others])]
    classes = {cell for row in tables[0].rows for cell in row.cells}
    request = request.with_options(
        task=main.task or request.options.task, split_table=[], group_table=[], split_column="", group_column=""
    )
    request = replace(request, needs_training=False, known_classes=classes, known_headings=main.headings)
    for split, path in others.items():
        own = request if path.is_dir() else request.with_options(label_table=[])
        table = _read(path, replace(own, split=split))
        rows = [row for row in table.rows if row.split == split] or table.rows
        if len({row.split for row in rows}) != 1:
            raise DataError(f"{path}: it has no {split} images for --{split}")
        tables.append(replace(table, rows=[row._replace(split=split) for row in rows]))
    table = concatenate(main.name, tables)
    # Beside --val or --test an empty class folder has never had a number, and stored models rely on the numbers.
    return table if table.keeps_order else replace(table, declared=())


def _is_held_out(table: Table) -> bool:
    """Whether the source is called val or test, or has all its images in such a folder. It is packed to be scored."""
    shared = os.path.dirname(os.path.commonprefix([row.path for row in table.rows]))
    inside = shared.removeprefix(table.name) if shared.startswith(table.name) else ""
    return split_in_path(f"{File(table.name).stem}/{inside}") in ("val", "test")


def _read(path: Path, request: ReadRequest) -> Table:
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    if path.is_dir():
        return _read_tree(Folder(str(path)), request)
    file, folder = File(str(path)), Folder(str(path.parent))
    if file.is_image or file.suffix in _OTHER_FORMATS:
        raise DataError(f"{path}: {_OTHER_FORMATS.get(file.suffix, 'this is one image; give its folder, or a list')}")
    if holds_arrays(file, request):
        files = [file] if request.split and file.kind == ".npz" else same_set(file, folder.files)
        return _only_with(read_arrays(file.path, files, request), request, _ARRAY_OPTIONS)
    if file.kind == ".parquet" and (listing := read_embedded(file, "", request)):
        return _join_parquets([listing], file.path, request)
    if file.kind not in SHEETS and file.suffix:
        return _read_tree(request.archives.open_folder(file), request)
    if request.options.labels_from and not request.split:
        raise DataError(f"{path}: --labels-from is for a folder or archive of images, and this is none")
    return read_labelled_images(Source(folder, request.with_options(labels_from=None), file))


def _read_tree(top: Folder, request: ReadRequest) -> Table:
    for may_open_more in True, False:
        if _has_image_files(top) or request.root:
            break
        if table := _read_containers(top, request):
            return table
        if may_open_more:
            request.archives.open_within(top)
    if not request.root and not any(file.is_image or not file.suffix for file in top.images()):
        for file in filter(lambda file: file.suffix in _OTHER_FORMATS, top.every_file()):
            raise DataError(f"{file.path}: {_OTHER_FORMATS[file.suffix]}")
    return read_labelled_images(Source(top, request))


def _has_image_files(top: Folder) -> bool:
    """More than a few previews in one folder."""
    images = list(islice((file for file in top.every_file() if file.is_image), PREVIEWS + 1))
    folders = {os.path.dirname(file.path) for file in images}
    return len(images) > PREVIEWS or len(folders) > 1


def _read_containers(top: Folder, request: ReadRequest) -> Table | None:
    """Files that hold both images and labels, so that no table beside them can name an image."""
    unread = {*SHEETS} - {".parquet", ".mat"}
    if table := read_cifar(top):
        table = _only_with(table, request)
        unread.remove(".txt")  # its own class names
    else:
        table = _read_parquets(top, request) or _read_array_files(top, request)
    if not table:
        return None
    others = [file.path for file in top.every_file() if file.kind in unread]
    request.remarks.leave_out("other file", "beside those that hold the images", others)
    return table


def _read_array_files(top: Folder, request: ReadRequest) -> Table | None:
    files = [file for file in top.every_file() if holds_arrays(file, request)]
    if not files:
        return None
    return _only_with(read_arrays(top.path, files, request), request, _ARRAY_OPTIONS)


def _read_parquets(top: Folder, request: ReadRequest) -> Table | None:
    files = [file for file in top.every_file() if file.kind == ".parquet"]
    splits = {file: split_in_path(file.path.removeprefix(top.join(""))) for file in files}
    if has_splits := "train" in splits.values():
        files = [file for split in SPLITS for file in files if splits[file] == split]
    folders = {os.path.dirname(file.path) for file in files if splits[file] == "train"}
    if len(folders) > 1:
        raise DataError(f"{top.path}: it holds several sets; give one of {some(sorted(folders))}")
    tables = []
    for file in files:
        if not (listing := read_embedded(file, splits[file] if has_splits else "", request)):
            return None
        tables.append(listing)
    request.remarks.leave_out("table", "of no known split", [file.path for file in splits if file not in files])
    return _join_parquets(tables, top.path, request) if tables else None


def _join_parquets(tables: Sequence[Listing], name: str, request: ReadRequest) -> Table:
    """The others follow the first one's choice of columns. Only a test split may go without labels."""
    for table in tables:
        read_columns(table, replace(request, known_headings=tables[0].labels or request.known_headings))
        needs_labels = table is tables[0] or any(row.split != "test" for row in table.rows)
        if needs_labels and not table.labels:
            raise DataError(table.doubt or f"{table.path}: no column holds labels")
    labelled = [table for table in tables if table.labels]
    refuse_idle_options(name, request, tables)
    describe(labelled, request.remarks)
    request.remarks.leave_out("table", "without labels", [table.path for table in tables if not table.labels])
    joint = concatenate(name, [table.table() for table in labelled])
    rows = [row if row.split else row._replace(split="train") for row in joint.rows]
    return _only_with(replace(joint, rows=rows, leads=partial(unread_columns, labelled)), request, _PARQUET_OPTIONS)


def _only_with(table: Table, request: ReadRequest, heeded: Sequence[str] = ()) -> Table:
    """Refuse the options that the table's reader did not use."""
    for name in SourceOptions.model_fields.keys() - {"task", "classes", "no_layout", *heeded}:
        if getattr(request.options, name) and not request.split:
            raise DataError(f"{table.name}: {flag_of(name)} has no effect on a source that holds its images itself")
    return replace(table, has_chosen_columns=bool(request.options.label_column))
