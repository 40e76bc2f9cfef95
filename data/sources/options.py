"""The options of reading a source. `im2rec`, `fit` and `evaluate` derive their flags and keywords from these."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from re import Pattern
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from resattn.base.errors import DataError
from resattn.data.targets.registry import FORMS

NONE = "none"  # in place of a column


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    items = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]


Repeated = Annotated[list[str], BeforeValidator(_as_list)]  # a flag that may be given several times


def flag(default: Any, metavar: str | tuple[str, ...] | None, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"metavar": metavar}, **limits)  # type: ignore[dict-item]


class ReadOptions(BaseModel):
    """How to read the labels, splits and groups of a source. Every default is falsy."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, extra="forbid", frozen=True)

    root: Path | None = flag(None, "DIR", "the folder or archive in which a table's paths start [found]")
    labels_from: Literal["folders", "names", "sidecars", "order", "lists"] | None = flag(
        None,
        None,
        "class folders; names like cat.12.jpg; or --label-table's files, as a file for each image, "
        "a column in the order of the images' names, or a list for each tag",
    )
    label_table: Repeated = flag([], "GLOB", "the tables that hold the labels [found]")
    split_table: Repeated = flag([], "GLOB", "the tables or lists that give the splits [found]")
    name_table: Repeated = flag([], "GLOB", "the file of names for numbered or coded labels [found]")
    ignore: Repeated = flag([], "GLOB", "files or folders that are not read, such as tables of boxes")
    file_column: Repeated = flag([], "COLUMN,...", "the columns of file names: headings, numbers or JMESPaths")
    label_column: Repeated = flag([], "COLUMN,...", "the column or columns of labels")
    split_column: str = flag("", "COLUMN", "the column of splits, or `none`")
    present_column: str = flag("", "COLUMN", "the column that says whether its row's tag is present, or `none`")
    unlisted_unknown: bool = flag(False, None, "with --present-column, a tag without a row is unknown, not absent")
    unknown: Repeated = flag([], "VALUE", "a cell that means that the label is unknown, such as -1")
    hashed_names: bool = flag(False, None, "file names are Label Studio's URLs, with a hash before each upload")
    only_found: bool = flag(False, None, "drop rows whose image is missing, as in a partial download")
    classes: str | Path | list[str] | None = flag(
        None, "A,B,...", "the classes in order, names for numbered labels, or a file of either"
    )
    no_layout: bool = flag(False, None, "take no options from a recognised layout")
    group_table: Repeated = flag([], "GLOB", "the table that gives the groups")
    group_column: str = flag("", "COLUMN", "the column of groups, which stay on one side of any split, or `none`")
    group_pattern: Pattern[str] | None = flag(None, "REGEX", "the part of an image's path that is its group")

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            fault = error.errors()[0]
            raise DataError(f"{fault['loc'][0]}={fault['input']!r}: {fault['msg'].lower()}") from None
        self._check_together()

    def _check_together(self) -> None:
        if self.labels_from in ("folders", "names"):
            for name in "label_column", "label_table", "present_column":
                if getattr(self, name):
                    raise DataError(f"--labels-from and {flag_of(name)} each say where the labels are; give one")
        elif self.labels_from and not self.label_table:
            raise DataError(f"--labels-from {self.labels_from} needs --label-table, which names the files")
        if self.group_pattern and (self.group_table or self.group_column):
            raise DataError("--group-pattern takes the groups from the paths; drop --group-table and --group-column")


class SourceOptions(ReadOptions):
    """With the task, which a trained model fixes."""

    task: str | None = flag(None, "|".join(FORMS), "the kind of target [the layout's, or classification]")

    @field_validator("task")
    @classmethod
    def _known_task(cls, task: str | None) -> str | None:
        if task is not None and task not in FORMS:
            raise ValueError(f"it takes {', '.join(FORMS)}")
        return task


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def as_command_line(options: Mapping[str, Any]) -> str:
    words = []
    for name, value in options.items():
        for item in _as_list(value):
            text = item.pattern if isinstance(item, Pattern) else str(item)
            if item is True:
                words.append(flag_of(name))
            else:
                joint = "=" if text.startswith("-") else " "  # or the value would be read as a flag
                words.append(f"{flag_of(name)}{joint}{shlex.quote(text)}")
    return " ".join(words)
