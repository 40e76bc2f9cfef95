"""JSON, YAML and XML as sheets, and JMESPath expressions over nested cells."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import jmespath
import yaml

from resattn.base.errors import DataError
from resattn.data.sources.tables.lists import filled_lines
from resattn.data.sources.tables.sheets import Sheet, as_cell
from resattn.data.targets.form import Column, TagList
from resattn.data.words import FILE_WORDS, plain, split_in


def parse_document(path: str, kind: str, text: str) -> Any:
    """Whatever a JSON file is called, it may hold one value, or a value on each line."""
    try:
        if kind == ".xml":
            return _xml_records(ElementTree.fromstring(text))
        if kind in (".yaml", ".yml"):
            return yaml.load(text, yaml.BaseLoader)  # every scalar stays text
        has_more_after_first_line = re.match(r"\s*\{.*\}[ \t]*\n\s*\S", text)
        if has_more_after_first_line:
            return [_parse_json(path, line, number) for number, line in filled_lines(text)]
        return _parse_json(path, text, 1)
    except (ElementTree.ParseError, yaml.YAMLError) as error:
        raise DataError(f"{path}: not valid {kind[1:].upper()}: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise DataError(f"{path}: it is nested too deeply") from error


def document_sheets(path: str, content: Any) -> Iterator[Sheet]:
    """The ways in which a document may hold a record for each image."""
    ways = [content] if isinstance(content, list) else []
    if isinstance(content, dict):
        lists = {key: value for key, value in content.items() if isinstance(value, list) and value}
        ways = [
            _coco_records(lists),
            _datumaro_records(content),
            _column_records(content),
            _keyed_records(content),
            [_under(key, item) for key, items in lists.items() for item in items],  # a split's or a class's images
            [_under(key, value if isinstance(value, dict) else [value]) for key, value in content.items()],
        ]
    return (records_sheet(path, records) for records in ways if records)


def records_sheet(path: str, records: Sequence[Any]) -> Sheet:
    headings = None
    if all(isinstance(record, dict) for record in records):
        headings = list(dict.fromkeys(key for record in records for key in record))
        records = [[record.get(key) for key in headings] for record in records]
    rows = [list(map(as_cell, _as_list(record))) for record in records]
    return Sheet(path, list(enumerate(rows, 1)), headings, "entry")


def cell_value(cell: str) -> Any:
    """The nested value in a cell, written as JSON or as Python prints it, or else its text."""
    if isinstance(cell, TagList):
        return list(cell.names)
    if not cell.startswith(("{", "[")):
        return cell
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(cell)
    return cell


def search(expression: str, columns: Sequence[Column]) -> list[Any] | None:
    """A JMESPath's value in each row, or nothing if it is none or finds nothing. Its first name is a heading."""
    used = [column for column in columns if column.heading and column.heading in expression]
    rows = zip(*(column.cells for column in used), strict=True)
    records = ({column.heading: cell_value(cell) for column, cell in zip(used, row, strict=True)} for row in rows)
    try:
        values = list(map(jmespath.compile(expression).search, records))
    except jmespath.exceptions.JMESPathError:
        return None
    return values if any(value not in (None, []) for value in values) else None


def leaf_paths(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """A JMESPath for each plain value, to suggest to the user."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaf_paths(item, f"{path}.{quoted(str(key))}")
    elif isinstance(value, list):
        for item in value:
            yield from leaf_paths(item, f"{path}[]")
    else:
        yield path, value


def quoted(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else json.dumps(key, ensure_ascii=False)


def _parse_json(path: str, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DataError(f"{path}: line {first_line + error.lineno - 1} is not JSON: {error.msg}") from error


def _xml_records(root: ElementTree.Element) -> list[Any]:
    """The root's children that are named like its last. Attributes are keys, and child elements are lists."""

    def convert(element: ElementTree.Element) -> Any:
        text = (element.text or "").strip()
        record: dict[str, Any] = {**element.attrib, "text": text} if text else dict(element.attrib)
        for tag in dict.fromkeys(child.tag for child in element):
            record[tag] = [convert(child) for child in element if child.tag == tag]
        return record if element.attrib or len(element) else text

    return [convert(child) for child in root if child.tag == root[-1].tag]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _under(key: str, item: Any) -> Any:
    """The record with the key that it stood under, as a first column."""
    if isinstance(item, dict):
        return {"": key, **item}
    return [key, *_as_list(item)]


def _column_records(content: Mapping[str, Any]) -> list[Any]:
    """An object of columns, as pandas writes by default, or its `split` form."""
    if {"columns", "data"} <= content.keys() and isinstance(content["data"], list):
        return [content["columns"], *content["data"]]
    columns = [list(column.values()) if isinstance(column, dict) else column for column in content.values()]
    is_table = all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns)
    has_files = any(plain(key).removesuffix("s") in FILE_WORDS for key in content)
    if not is_table or not has_files:
        return []
    return [dict(zip(content, row, strict=True)) for row in zip(*columns, strict=True)]


def _keyed_records(content: Mapping[str, Any]) -> list[Any]:
    """An object from images to labels: one for each split, or one beside a list of `classes`, as FiftyOne writes."""
    names = dict(enumerate(content["classes"])) if isinstance(content.get("classes"), list) else {}

    def named(label: Any) -> Any:
        if isinstance(label, list):
            return list(map(named, label))
        label = label["label"] if isinstance(label, dict) and "label" in label else label
        return names.get(label, label) if isinstance(label, int) else label

    objects = {key: value for key, value in content.items() if isinstance(value, dict)}
    splits = list(filter(split_in, objects))
    largest = sorted(objects, key=lambda key: len(objects[key]))[-1:]
    records = []
    for key in splits or largest:
        for image, value in objects[key].items():
            label = named(value)
            fields = label if isinstance(label, dict) else {"label": label}
            records.append({"file": image, **fields, "": key})
    return records


def _coco_records(lists: Mapping[str, list[Any]]) -> list[Any]:
    """Each annotation points into `images` and `categories` by `image_id` and `category_id`."""
    tables = {name: items for name, items in lists.items() if all(isinstance(item, dict) for item in items)}

    def by_id(name: str) -> dict[str, Any]:
        return {as_cell(each.get("id")): each for each in tables.get(name, [])}

    images, categories = by_id("images"), by_id("categories")
    if not images:
        return []
    records = []
    for annotation in tables.get("annotations", []):
        image = images.get(as_cell(annotation.get("image_id")), {})
        category = categories.get(as_cell(annotation.get("category_id")), {})
        label = category.get("name", annotation.get("category_id"))
        records.append({**image, "label": [label]})
    return records


def _datumaro_records(content: Mapping[str, Any]) -> list[Any]:
    """Each annotation's `label_id` is a place in `categories`, and becomes the name there."""
    try:
        names = {number: label["name"] for number, label in enumerate(content["categories"]["label"]["labels"])}
        records = []
        for item in content["items"]:
            named = [{**each, "label_id": names.get(each.get("label_id"))} for each in item["annotations"]]
            records.append({**item, "annotations": named})
        return records
    except (LookupError, TypeError, AttributeError):  # a document of another shape
        return []
