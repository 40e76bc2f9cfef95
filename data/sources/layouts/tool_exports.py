"""The options that read what labelling and download tools write. `registry.py` has each one's signature."""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress

from resattn.base.errors import DataError
from resattn.data.sources.labels.label_files import sidecar_fields
from resattn.data.sources.layouts.layout_options import Options, Tables, chosen_field, headings_but, joined
from resattn.data.sources.options import NONE
from resattn.data.sources.source import Source
from resattn.data.sources.tables.headings import split_commas
from resattn.data.sources.tables.lists import read_text
from resattn.data.sources.tables.nested import quoted
from resattn.data.sources.tables.sheets import has_image
from resattn.data.sources.tree import File
from resattn.data.words import is_about_labels, plain

_STUDIO_COLUMNS = "annotation_id id annotator created_at updated_at lead_time agreement history".split()
_STUDIO_IMAGES = ("image", "img", "url", "imageurl", "undefined")
# A taxonomy's leaves are not unique, so a class is the whole way to one.
_STUDIO_VALUES = {
    "choices": "choices[]",
    "taxonomy": 'taxonomy[].join(`"/"`, @)',
    "rating": "rating",
    "number": "number",
}
_IMG2DATASET_FIELDS = frozenset("url key status error_message width height original_width original_height".split())
_IMG2DATASET_EXTRAS = frozenset("exif md5 sha256 sha512".split())
_YOLO_BOX = re.compile(r"\d+(\s+[01]\.\d+){4,}")


def label_studio_json(source: Source, tables: Tables) -> Options:
    tasks = tables[0].document
    images = [key for key, value in tasks[0]["data"].items() if has_image([str(value).partition("?X-")[0]])]
    results = [result for task in tasks for annotation in task["annotations"] for result in annotation["result"]]
    controls = {result["from_name"]: result["type"] for result in results if result["type"] in _STUDIO_VALUES}
    paths = {}
    for name, kind in controls.items():
        answer = f"result[?from_name==`{json.dumps(name, ensure_ascii=False)}`].value.{_STUDIO_VALUES[kind]}"
        paths[name] = f"{{votes: map(&{answer}, annotations[?!was_cancelled])}}"
    image = f"data.{quoted((images or ['image'])[0])}"
    return dict(file_column=[image], label_column=chosen_field(source, tables[0].path, paths), hashed_names=True)


def label_studio_table(source: Source, tables: Tables) -> Options:
    """It has a row for each annotation, and one without `annotation_id` for a task that has none."""
    names = headings_but(tables[0], *_STUDIO_COLUMNS)
    images = source.request.options.file_column or [name for name in names if plain(name) in _STUDIO_IMAGES][:1]
    controls = [name for name in names if name not in split_commas(images, names)]
    paths = {name: f"{{votes: annotation_id && [{_studio_answer(tables, name)}] || `[]`}}" for name in controls}
    return dict(file_column=images, label_column=chosen_field(source, tables[0].path, paths), hashed_names=True)


def _studio_answer(tables: Tables, name: str) -> str:
    """One choice is a word, and several are {"choices": [...]}. Other controls give a list, as [{"rating": 3}]."""
    columns = (column for sheet in tables[0].sheets() for column in sheet.columns() if column.heading == name)
    sample = next((cell for column in columns for cell in column.cells if cell), "")
    for kind, path in _STUDIO_VALUES.items():
        if sample.startswith("[{") and f'"{kind}":' in sample:
            return f"{quoted(name)}[].{path}"
    return f"{quoted(name)}.choices || {quoted(name)}"


def cvat_xml(source: Source, tables: Tables) -> Options:
    return dict(file_column=["name"], label_column=["tag[].label"])


def datumaro(source: Source, tables: Tables) -> Options:
    """CVAT's tags are its annotations of the type `label`. The others are shapes."""
    if not all("categories" in table.document for table in tables):
        return {}
    items = (item for table in tables for item in table.document["items"])
    has_tags = any(annotation["type"] == "label" for item in items for annotation in item["annotations"])
    paths = {"label": 'annotations[?type==`"label"`].label_id || null'} if has_tags else {}
    return dict(file_column=["image.path"], label_column=chosen_field(source, tables[0].path, paths))


def cvat_imagenet_lists(source: Source, tables: Tables) -> Options:
    """What CVAT's ImageNet export writes without the images: a line of tag numbers for each image."""
    return dict(name_table=["synsets.txt"]) if source.matching("synsets.txt") else {}


def cvat_imagenet(source: Source, tables: Tables) -> Options:
    """It copies an image into the folder of each of its tags."""
    if source.tables:
        return {}
    folders = {folder.name for part in source.parts for folder in part.classes}
    if "no_label" not in folders:
        return {}
    if not source.request.options.task:
        _refuse_copies(source.images)
    return dict(labels_from="folders")


def _refuse_copies(images: list[File]) -> None:
    first: dict[tuple[str, int], File] = {}
    for image in images:
        twin = first.setdefault((image.name, image.size), image)
        if twin is not image and twin.read() == image.read():
            remedy = "give --task multilabel if the folders are its tags, or else --task classification"
            raise DataError(f"{image.path}: it is also {twin.path}; {remedy}")


def ground_truth(source: Source, tables: Tables) -> Options:
    """A job's folder also has its input, its workers' answers and intermediate manifests, which are not read."""
    labelled = [table for table in tables if any(name.endswith("-metadata") for name in table.header("source-ref"))]
    final = [table for table in labelled if "/intermediate/" not in table.path] or labelled
    if not final:
        return {}
    classes, tags = _ground_truth_jobs(final)
    paths = {job: f'{quoted(f"{job}-metadata")}."class-name"' for job in classes}
    paths |= {job: f'{quoted(f"{job}-metadata")}."class-map".*' for job in tags}
    if len(classes) > 1 and all(len(names) == 1 for names in classes.values()):  # Rekognition: a job for each label
        every_job = ", ".join(quoted(f"{job}-metadata") for job in classes)
        paths["all"] = f'[{every_job}][]."class-name"'
    labels = chosen_field(source, final[0].path, paths, "all")
    task = "multilabel" if any(paths[job] in labels for job in tags) else None
    others = [table for table in source.tables if table not in final and table.kind in (".manifest", ".json")]
    return dict(label_table=final, task=task, file_column=["source-ref"], label_column=labels, ignore=others)


def _ground_truth_jobs(tables: Tables) -> tuple[dict[str, set[str]], list[str]]:
    """The jobs that give one class, each with the names that it gave, and those that give tags."""
    classes, tags = defaultdict(set), []
    for table in tables:
        lines = table.document if isinstance(table.document, list) else [table.document]
        metadata = ((key, about) for line in lines for key, about in line.items() if key.endswith("-metadata"))
        for key, about in metadata:
            job = key.removesuffix("-metadata")
            if "class-name" in about:
                classes[job].add(about["class-name"])
            elif about.get("type") == "groundtruth/image-classification-multilabel" and job not in tags:
                tags.append(job)
    return classes, tags


def fiftyone_labels(source: Source, tables: Tables) -> Options:
    is_match = all({"classes", "labels"} <= table.document.keys() for table in tables)
    return dict(file_column=["file"], label_column=["label"]) if is_match else {}


def fiftyone_dataset(source: Source, tables: Tables) -> Options:
    kinds = {"Classification": "label", "Classifications": "classifications[].label"}
    paths = {}
    for sample in tables[0].document["samples"]:
        for name, field in sample.items():
            if isinstance(field, dict) and field.get("_cls") in kinds:
                paths[name] = f"{quoted(name)}.{kinds[field['_cls']]}"
    return dict(file_column=["filepath"], label_column=chosen_field(source, tables[0].path, paths, "ground_truth"))


def fiftyone_image_labels(source: Source, tables: Tables) -> Options:
    labels = dict(label_table=["*labels/*.json"], label_column=["attrs.attrs[].value"])
    return dict(labels_from="sidecars", **labels, ignore=["manifest.json"])


def roboflow(source: Source, tables: Tables) -> Options:
    labels = joined(headings_but(tables[0], "filename"))
    return dict(file_column=["filename"], label_column=labels, split_column=NONE)


def labelme(source: Source, tables: Tables) -> Options:
    files = _json_sidecars(source)
    if not files or not {"flags", "imagePath"} <= sidecar_fields(files[0]).keys():
        return {}
    flags = ((file, sidecar_fields(file).get("flags") or {}) for file in files)
    ticked = {(os.path.dirname(file.path), name) for file, own in flags for name in own if own[name]}
    if not ticked:  # it has only shapes
        return {}
    if source.has_classes and not source.request.options.label_column:
        if all(os.path.basename(folder) == name for folder, name in ticked):
            return {}
        remedy = "choose with --label-column flags, or --labels-from folders"
        raise DataError(f"{source.name}: labelme's flags differ from the folders of its images; {remedy}")
    return dict(labels_from="sidecars", label_table=["*.json"], label_column=["flags"])


def img2dataset(source: Source, tables: Tables) -> Options:
    """Its folders are shards. An image's .json has the caption and any other column that the list of URLs gave."""
    files = _json_sidecars(source)
    fields = sidecar_fields(files[0]) if files else {}
    if not _IMG2DATASET_FIELDS.issubset(fields):
        return {}
    paths = {name: name for name in fields if name not in _IMG2DATASET_FIELDS | _IMG2DATASET_EXTRAS}
    if not paths:  # then a table labels the images
        return {}
    has_own_folders = source.has_classes and not all(each.name[:5].isdecimal() for each in source.parts[0].classes)
    if has_own_folders:
        return {}
    named = [name for name in paths if is_about_labels(name)]
    labels = chosen_field(source, files[0].path, paths, named[0] if len(named) == 1 else None)
    return dict(
        labels_from="sidecars", label_table=["*.json"], label_column=labels, ignore=["[0-9]*.parquet", "*_stats.json"]
    )


def _json_sidecars(source: Source) -> list[File]:
    """However few there are. None where a table may be meant to label the images, or the first is not JSON."""
    files = [] if source.file else [file for file in source.other_files if file.suffix == ".json"]
    files = [file for file in files if source.anywhere.has_name(file.stem)]
    if not files or any(table.kind != ".json" for table in source.chosen("label_table")):
        return []
    own = set(files)
    others = [table for table in source.tables if table.file not in own and table.kind != ".parquet"]
    with suppress(DataError):
        if sidecar_fields(files[0]) and not any(map(source.mentions_images, others)):
            return files
    return []


def webdataset(source: Source, tables: Tables) -> Options:
    """Beside class folders or a table of the images, a .txt is taken for a caption."""
    beside = {image.path.rpartition(".")[0] for image in source.images} if source.sidecars else set()
    for kind in ".cls", ".txt", ".json":
        files = [file for file in source.sidecars if file.suffix == kind and file.path.removesuffix(kind) in beside]
        is_caption = kind == ".txt" and source.has_classes
        if not files or is_caption:
            continue
        if kind != ".cls" and any(map(source.mentions_images, source.tables)):
            continue
        if kind == ".json":
            keys = source.open(files[0])[0].document
            is_match = source.request.options.label_column or any(map(is_about_labels, keys.keys()))
        else:
            texts = (read_text(file).strip() for file in files)
            is_match = not any("\n" in text or _YOLO_BOX.match(text) for text in texts)
        if is_match:
            return dict(labels_from="sidecars", label_table=[f"*{kind}"])
    return {}
