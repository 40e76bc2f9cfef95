"""A cell of `audit`'s label column, as a person or a spreadsheet left it, as the values of a record."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import counted
from resattn.base.spelling import suggestion
from resattn.data.targets.form import NUMBER, Column, TargetError, TargetForm
from resattn.data.targets.quantities import NumberForm
from resattn.data.targets.tags import TagForm


def read_label(cell: str, current: np.ndarray, form: TargetForm, names: Sequence[str]) -> np.ndarray | None:
    """None drops the image. An error's text follows the name of the line."""
    cell = unicodedata.normalize("NFC", cell)
    if cell not in names:
        cell = cell.removeprefix("'")  # which kept a spreadsheet from running it as a formula
    if cell.casefold() in ("drop", "(drop)") and cell.casefold() not in map(str.casefold, names):
        return None
    if isinstance(form, TagForm):
        return _tags(cell, current, names)
    if not cell:
        raise DataError("has no label; write `drop` to leave the image out, or delete the line to keep it as it is")
    if isinstance(form, NumberForm):
        return _numbers(cell, current, names)
    return _class(cell, names[int(current[0])], names)


def _class(cell: str, current: str, names: Sequence[str]) -> np.ndarray:
    name = _name(cell, names, "class")
    if len(name) < len(current) and _loosely(name) == _loosely(current):  # the classes 1.1 and 1.10
        raise DataError(f"has {cell} for {current}, which a spreadsheet may have shortened; delete the line or drop it")
    return np.array([names.index(name)], np.float32)


def _tags(cell: str, current: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """A tag that was unknown stays so unless it is listed, since `audit` shows only the present ones."""
    if cell == "|".join(names[at] for at in np.flatnonzero(current == 1)):
        return current
    values = np.where(np.isnan(current), current, 0)
    for part in map(str.strip, cell.split("|")):
        for tag in [part] if part in names else filter(None, map(str.strip, re.split("[,;]", part))):
            values[names.index(_name(tag, names, "tag"))] = 1
    return values


def _numbers(cell: str, current: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """A value that was only rounded keeps its digits: `audit` writes six, and Excel may save 1.23E+06."""
    parts = [part.strip() for part in cell.split("|")]
    if len(parts) != len(names):
        raise DataError(f"has {counted(len(parts), 'number')}, and the set has {len(names)}; join them with |")
    values = current.copy()
    for at, (part, name) in enumerate(zip(parts, names, strict=True)):
        scientific = re.fullmatch(r"[-+]?\d[.,](\d{2,})E[-+]\d+", part)
        rounded = f"{current[at]:.{len(scientific[1])}E}" if scientific else f"{current[at]:.6g}"
        if part.replace(",", ".") == rounded:
            continue
        try:
            value = NumberForm().encode([Column(name, [part])]).values[0, 0]
        except TargetError:
            raise
        except DataError as error:
            raise DataError(f"has no number for {name}") from error
        if value != np.float32(rounded):
            values[at] = value
    return values


def _name(cell: str, names: Sequence[str], noun: str) -> str:
    if cell in names:
        return cell
    alike = [name for name in names if _loosely(name) == _loosely(cell)]
    if len(alike) != 1:
        hint = suggestion(cell, names) or "; write one of them, or `drop` to leave the image out"
        raise DataError(f"has {cell!r}, which is no {noun} of the set{hint}")
    return alike[0]


def _loosely(name: str) -> str | float:
    """A spreadsheet turns 007 into 7, and true into TRUE."""
    number = name.replace(",", ".")
    return float(number) if NUMBER.fullmatch(number) else name.casefold()
