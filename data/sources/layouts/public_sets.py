"""The options that read public data sets as they are downloaded. `registry.py` has each one's signature."""

import glob
import os
import re
from collections import Counter

from resattn.data.sources.labels.label_files import bare_columns, ordered_labels, tag_and_subset
from resattn.data.sources.layouts.layout_options import Options, Tables, headings_but, joined
from resattn.data.sources.options import NONE
from resattn.data.sources.source import Source
from resattn.data.sources.tables.lists import read_text
from resattn.data.sources.tables.table_file import TableFile
from resattn.data.sources.tree import Folder
from resattn.data.words import IMAGE_FOLDER_WORDS, plain, split_in

_VOC_LINE = re.compile(r".*\S +(-?1|0) *")
_VOC_PRESENT = re.compile(r"^(.*\S) +1 *$", re.M)


def celeba(source: Source, tables: Tables) -> Options:
    splits = dict(split_table=["list_eval_partition.*"], split_column="2")
    others = dict(group_table=["identity_CelebA.*"], ignore=["list_[bl]*_celeba.*"])
    has_splits = source.matching("list_eval_partition.*")
    return dict(label_table=tables[:1], task="multilabel", **(splits if has_splits else {}), **others)


def chexpert(source: Source, tables: Tables) -> Options:
    has_original = any(table.stem == "train" for table in tables)
    relabelled = [table for table in tables if has_original and table.stem.lower().endswith("chexbert")]
    tables = [table for table in tables if table not in relabelled]
    findings = joined(headings_but(tables[0], "Path", "Sex", "Age", "Frontal/Lateral", "AP/PA"))
    labels = dict(label_table=tables, task="multilabel", file_column=["Path"], label_column=findings, unknown=["-1"])
    return dict(labels, group_pattern=re.compile(r"patient\d+"), ignore=relabelled)


def chest_xray14(source: Source, tables: Tables) -> Options:
    *older, newest = tables  # the 2020 revision sorts last
    columns = dict(file_column=["Image Index"], label_column=["Finding Labels"], group_column="Patient ID")
    others = dict(split_table=["t*_list.txt"], ignore=["BBox_List_2017.*", *older])
    return dict(label_table=[newest], task="multilabel", **columns, **others)


def open_images(source: Source, tables: Tables) -> Options:
    """Only verified labels are listed, so the others are unknown. Machine-made labels are scores, and are not read."""
    tables = [table for table in tables if not table.header("XMin") and "machine" not in table.stem]
    names = sorted(source.matching("*class-descriptions*"), key=lambda table: table.file.size)[-1:]  # the fullest
    columns = dict(file_column=["ImageID"], label_column=["LabelName"], present_column="Confidence")
    others = dict(name_table=names, ignore=[table for table in source.tables if table not in (*tables, *names)])
    return dict(label_table=tables, task="multilabel", **columns, **others, unlisted_unknown=True, only_found=True)


def ham10000(source: Source, tables: Tables) -> Options:
    return dict(file_column=["image_id"], label_column=["dx"], group_column="lesion_id", ignore=["hmnist_*"])


def pascal_voc(source: Source, tables: Tables) -> Options:
    """The set itself, and CVAT's export in its form. Its folders other than Main list other tasks' images."""
    texts = [table for table in source.tables if table.kind == ".txt"]
    stems = {table.stem for table in texts if "ImageSets/" in table.path}
    subsets = {stem for stem in stems if not tag_and_subset(stem, stems)[0]}
    lists = [table for table in texts if tag_and_subset(table.stem, subsets)[0] and _marks_images(table)]
    lists = [table for table in lists if "/Main/" in table.path] or lists
    named = [tag_and_subset(table.stem, subsets) for table in lists]
    tags = {tag for tag, _ in named}
    splits = {split for _, split in named}
    marks_absent_tags = any(" -1" in table.start for table in lists)
    if len(tags) < 2 or not marks_absent_tags:
        return {}

    folder = os.path.dirname(source.glob_of(lists[0]))
    read_splits = sorted(splits - {"trainval"} or splits)
    patterns = [os.path.join(folder, f"*_{glob.escape(split)}.txt") for split in read_splits]
    others = [each for each in source.tables if "ImageSets/" in each.path and "/Main/" not in each.path]
    ignored = {os.path.join(os.path.dirname(source.glob_of(table)), "*") for table in others if table not in lists}
    if len(splits) > 1:
        ignored.add("*_trainval.txt")
    options = dict(
        task="multilabel", labels_from="lists", split_column=NONE, label_table=patterns, ignore=sorted(ignored)
    )
    return _as_cvat_writes_voc(source, lists, splits, options) if source.matching("labelmap.txt") else options


def _marks_images(table: TableFile) -> bool:
    lines = table.start.strip().splitlines()
    return bool(lines) and all(map(_VOC_LINE.fullmatch, lines))


def _as_cvat_writes_voc(source: Source, lists: Tables, subsets: set[str], options: Options) -> Options:
    """It adds `background` and a map of colours, and a subset's own list also has the images without a tag."""
    present = {table: _VOC_PRESENT.findall(read_text(table.uncompressed)) for table in lists}
    background = [table for table in lists if tag_and_subset(table.stem, subsets)[0] == "background"]
    unused = [] if any(present[table] for table in background) else background
    whole = [table for table in source.tables if table.stem in subsets and "/Main/" in table.path]
    tag_counts = Counter(name for names in present.values() for name in names)
    task = "multilabel" if max(tag_counts.values(), default=0) > 1 else None
    return options | dict(task=task, ignore=[*options["ignore"], *unused, *whole, "labelmap.txt"])


def oxford_flowers(source: Source, tables: Tables) -> Options:
    files = [table for table in source.tables if table.kind in (".txt", ".mat")]
    count, others = len(source.images), []
    if source.has_classes:  # they may be the photos and other pictures of them, such as segmentations
        photos = list(filter(_is_of_photos, source.parts[0].classes))
        count = len(list(photos[0].images())) if len(photos) == 1 else 0
        others = [glob.escape(source.relative(each.path)) for each in source.parts[0].classes if each not in photos]
    tables = [table for table in files if count and ordered_labels(table, count)]
    if len(tables) != 1 or any(map(source.mentions_images, source.tables)):
        return {}
    splits = list(filter(_has_split_vectors, files))
    splits = [table for table in splits if table.kind == ".mat" or table not in tables]
    return dict(label_table=tables, labels_from="order", split_table=splits, ignore=others)


def _has_split_vectors(table: TableFile) -> bool:
    return any(split_in(column.heading) for column in bare_columns(table))


def _is_of_photos(folder: Folder) -> bool:
    """Such as jpg/, or the archive that holds it."""
    return any(plain(each.name) in IMAGE_FOLDER_WORDS for each in folder.walk(1))
