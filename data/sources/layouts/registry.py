"""Known layouts, in the order in which they are tried.

To add one, write its function in `tool_exports.py` or `public_sets.py`, and list it here and in docs/data.md.
The function gives the options that read the tables, or nothing if a further test fails.
Options that name files take tables or globs, and a glob that matches nothing is dropped.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from resattn.data.sources.layouts import public_sets, tool_exports
from resattn.data.sources.layouts.layout_options import Options, Paths, Tables
from resattn.data.sources.options import NONE, as_command_line
from resattn.data.sources.source import Source


class Layout(NamedTuple):
    """Its signature is the name and the headings of its tables."""

    options: Callable[[Source, Tables], Options]
    file: str = ""
    headings: Sequence[str] = ()


LAYOUTS = {
    "Label Studio JSON": Layout(tool_exports.label_studio_json, "*.json*", ["id", "data", "annotations"]),
    "Label Studio JSON-MIN or CSV": Layout(tool_exports.label_studio_table, "", ["id", "annotator", "annotation_id"]),
    "CVAT XML": Layout(tool_exports.cvat_xml, "*.xml*", ["id", "name", "width", "height", "tag"]),
    "Datumaro": Layout(tool_exports.datumaro, "*.json*", ["id", "annotations", "image"]),
    "CVAT ImageNet lists": Layout(tool_exports.cvat_imagenet_lists, "default.txt"),
    "CVAT ImageNet": Layout(tool_exports.cvat_imagenet),
    "SageMaker Ground Truth": Layout(tool_exports.ground_truth, "", ["source-ref"]),
    "FiftyOne classification": Layout(tool_exports.fiftyone_labels, "labels.json", ["file", "label", ""]),
    "FiftyOne dataset": Layout(tool_exports.fiftyone_dataset, "samples.json", ["filepath", "tags"]),
    "FiftyOne image labels": Layout(tool_exports.fiftyone_image_labels, "manifest.json", ["data", "labels"]),
    "Roboflow multi-label": Layout(tool_exports.roboflow, "_classes.csv", ["filename"]),
    "CelebA": Layout(public_sets.celeba, "list_attr_celeba.*"),
    "CheXpert": Layout(public_sets.chexpert, "", ["Path", "No Finding", "Frontal/Lateral"]),
    "NIH ChestX-ray14": Layout(public_sets.chest_xray14, "", ["Image Index", "Finding Labels", "Patient ID"]),
    "Open Images": Layout(public_sets.open_images, "", ["ImageID", "LabelName", "Confidence"]),
    "HAM10000": Layout(public_sets.ham10000, "", ["lesion_id", "image_id", "dx", "dx_type"]),
    "Pascal VOC": Layout(public_sets.pascal_voc),
    "labelme": Layout(tool_exports.labelme),
    "img2dataset": Layout(tool_exports.img2dataset),
    "WebDataset": Layout(tool_exports.webdataset),
    "Oxford Flowers": Layout(public_sets.oxford_flowers),
}


def apply_layout(source: Source) -> None:
    """Give the source the options of the first layout that matches."""
    given = source.request.options
    if given.no_layout or given.labels_from:
        return
    candidates = source.chosen("label_table") or source.tables
    for name, (layout, file, headings) in LAYOUTS.items():
        tables = [table for table in candidates if fnmatchcase(table.file.name.lower(), file or "*")]
        if headings:
            tables = [table for table in tables if table.header(*headings)]
        has_signature = file or headings
        if has_signature and not tables:
            continue
        options = {}
        with suppress(LookupError, TypeError, AttributeError):  # a document of another shape
            options = layout(source, tables)
        if not options or options.get("label_table") == []:
            continue
        if has_signature:
            options = {"label_table": tables, **options}
        options = _beside_users(source, options)
        source.request.remarks.note(f"Layout: {name}, which stands for {as_command_line(options)}")
        source.ignore(options.pop("ignore", []))
        source.request = source.request.with_options(**options)
        return


def _beside_users(source: Source, options: Options) -> Options:
    """A layout's options as a user would give them, without those that the user's own override."""
    given = source.request.options
    for key in options.keys() & {"label_table", "split_table", "group_table", "name_table", "ignore"}:
        present = [each for each in options[key] if not isinstance(each, str) or _is_present(source, each)]
        options[key] = [each if isinstance(each, str) else source.glob_of(each) for each in present]
    overridden = {key for key in options if getattr(given, key) and key != "ignore"}
    if isinstance(options.get("label_column"), Paths):
        overridden.discard("label_column")
    if source.file:
        overridden.add("label_table")
    if given.label_column and "present_column" not in options:  # one column of tags may be meant as two classes
        overridden.add("task")
    if given.group_table or given.group_pattern or given.group_column:
        overridden.update(("group_table", "group_column", "group_pattern"))
    if given.split_column == NONE:
        overridden.add("split_table")
    return {key: value for key, value in options.items() if value and key not in overridden}


def _is_present(source: Source, pattern: str) -> bool:
    return bool(source.matching(pattern)) or any(source.is_match(pattern, each.path) for each in source.top.walk())
