"""One or more real numbers for each image, which a record holds in their own units."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.data.targets.form import (
    IDENTIFIER,
    MISSING,
    Column,
    TargetError,
    TargetForm,
    Targets,
    column_names,
    is_numeric,
    plain_digits,
)

_TARGET = re.compile(r"(target|label)s?[\W_]?\d*", re.I)
_DECIMAL = r"[-+]?(?:\d{1,3}(?:[%s ' ]\d{3})+|\d*)(?:[%s]\d*)?(?:e[-+]?\d+)?"  # its thousands' mark, its point
_STRATA = 5


class NumberForm(TargetForm):
    task, noun = "regression", "targets"

    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        numeric = [column for column in columns if is_numeric(column)]
        headed = [column for column in numeric if column.heading] or numeric  # pandas leaves its index unnamed
        measured = [column for column in headed if not IDENTIFIER.fullmatch(column.heading)]
        chosen = [column for column in measured if _TARGET.fullmatch(column.heading)] or measured
        return [chosen] if chosen else [[column] for column in columns]

    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        names, exact = column_names(columns, order), np.column_stack(list(map(_read_numbers, columns)))
        if order and sorted(order) != sorted(names):
            raise DataError(f"--classes must name each of {', '.join(names)} once; --label-column chooses among them")
        names, exact = list(order) or names, exact[:, [names.index(name) for name in order or names]]
        known, values = ~np.isnan(exact).any(axis=1), np.nan_to_num(exact).astype(np.float32)
        if not known.any():
            raise DataError(f"no row has a number for each of {', '.join(names)}")
        notes, warnings = [], []
        for name, given in zip(names, exact[known].T, strict=True):
            notes.append(f"Target {name}: from {given.min():g} to {given.max():g}")
            if not np.ptp(given):
                warnings.append(f"{name} is {given[0]:g} for every image; is --label-column right?")
            elif remedy := blur_remedy(given):
                raise DataError(f"float32, which records and models use, would blur {name}; {remedy}")
        return Targets(names, values, known, notes=notes, warnings=warnings)

    def recognises(self, values: np.ndarray) -> bool:
        return bool(np.any(values != np.floor(values)))

    def decode(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        self.check_rows(values, names, np.isfinite(values), "a finite number")
        return values

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Quantiles of the first target, of ten images at least."""
        count = np.clip(len(labels) // 10, 1, _STRATA)
        return np.searchsorted(np.quantile(labels[:, 0], np.arange(1, count) / count), labels[:, 0])

    def summary(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        figures = {"min": np.min, "mean": np.mean, "max": np.max}
        return {title: figure(labels.astype(float), axis=0).tolist() for title, figure in figures.items()}  # type: ignore[operator]

    def groups(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        parts = [part for part in np.array_split(np.argsort(labels[:, 0], kind="stable"), _STRATA) if len(part)]
        return {f"{names[0]} {labels[part[0], 0]:.3g} to {labels[part[-1], 0]:.3g}": part for part in parts}


def blur_remedy(values: np.ndarray) -> str:
    """What to do if float32 would round these by over a hundredth of their deviation. Otherwise empty."""
    if not np.ptp(values) or np.abs(values.astype(np.float32) - values).max() <= values.std() / 100:
        return ""
    if np.ptp(values) < np.finfo(np.float32).tiny:
        return "give the values in a smaller unit"
    return (
        f"subtract {np.format_float_positional(values.min(), trim='-')} from the values, and add it to the predictions"
    )


def _read_numbers(column: Column) -> np.ndarray:
    """With a decimal point or a decimal comma, whichever fits the whole column. NaN stands for a missing one."""
    cells = ["" if cell in MISSING or cell == "?" else cell for cell in map(plain_digits, column.cells)]
    point, comma = (np.array([_number(cell, *marks) for cell in cells]) for marks in (",.", ".,"))
    values = comma if np.isinf(comma).sum() < np.isinf(point).sum() else point
    name = column.heading or "the target"
    for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max):
        raise TargetError(row, f"has {column.cells[row]!r} for {name}, which is no number that a record can hold")
    if not np.isinf([point, comma]).any() and not any("." in cell for cell in cells):
        for row in np.flatnonzero(np.abs(point - comma) > 0):
            raise TargetError(
                row, f"has {cells[row]} for {name}: is that {point[row]:g} or {comma[row]:g}? Write it so"
            )
    return values


def _number(cell: str, thousands: str, point: str) -> float:
    """Infinite if the cell is no number in this style."""
    if not cell:
        return np.nan
    if not re.fullmatch(_DECIMAL % (thousands, point), cell, re.I) or re.match(rf"[-+]?0[{thousands}]", cell):
        return np.inf
    try:
        return float(re.sub(f"[{thousands} ' ]", "", cell).replace(point, "."))
    except ValueError:
        return np.inf
