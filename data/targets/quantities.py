"""One or more real numbers for each image, which a record holds in their own units."""

import re
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import numpy as np

from resattn.base.errors import DataError
from resattn.base.messages import counted
from resattn.data.targets.form import (
    IDENTIFIER,
    MISSING,
    Answer,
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
    holds_measurements = True
    outcome_of_disputes = "for which their mean is taken"

    def candidates(self, columns: Sequence[Column]) -> list[list[Column]]:
        numeric = [column for column in columns if is_numeric(column)]
        headed = [column for column in numeric if column.heading] or numeric  # pandas leaves its index unnamed
        measured = [column for column in headed if not IDENTIFIER.fullmatch(column.heading)]
        chosen = [column for column in measured if _TARGET.fullmatch(column.heading)] or measured
        return [chosen] if chosen else [[column] for column in columns]

    def encode(self, columns: Sequence[Column], order: Sequence[str] = ()) -> Targets:
        names = column_names(columns, order)
        exact = np.column_stack([_read_numbers(column) for column in columns])
        if order and sorted(order) != sorted(names):
            raise DataError(f"--classes must name each of {', '.join(names)} once; --label-column chooses among them")
        wanted = list(order) or names
        exact = exact[:, [names.index(name) for name in wanted]]
        names = wanted
        known = ~np.isnan(exact).any(axis=1)
        values = np.nan_to_num(exact).astype(np.float32)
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
        edges = np.quantile(labels[:, 0], np.arange(1, count) / count)
        return np.searchsorted(edges, labels[:, 0])

    def summary(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, list[Any]]:
        figures = {"min": np.min, "mean": np.mean, "max": np.max}
        return {title: figure(labels.astype(float), axis=0).tolist() for title, figure in figures.items()}  # type: ignore[operator]

    def groups(self, labels: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        first = labels[:, 0]
        parts = np.array_split(np.argsort(first, kind="stable"), _STRATA)
        return {f"{names[0]} {first[part[0]]:.3g} to {first[part[-1]]:.3g}": part for part in parts if len(part)}

    def settle(self, answers: Sequence[Answer]) -> str:
        if len(set(answers)) > 1:
            with suppress(ValueError):  # an answer that is not one number
                return str(fmean(float(number) for (number,) in answers))
        return super().settle(answers)

    def corrected(self, cell: str, current: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """A value that was only rounded keeps its digits."""
        parts = [part.strip() for part in cell.split("|")]
        if len(parts) != len(names):
            raise DataError(f"has {counted(len(parts), 'number')}, and the set has {len(names)}; join them with |")
        values = current.copy()
        for at, (part, name) in enumerate(zip(parts, names, strict=True)):
            rounded = _rounded_like(part, current[at])
            if part.replace(",", ".") == rounded:
                continue
            try:
                value = self.encode([Column(name, [part])]).values[0, 0]
            except TargetError:
                raise
            except DataError as error:
                raise DataError(f"has no number for {name}") from error
            if value != np.float32(rounded):
                values[at] = value
        return values


def blur_remedy(values: np.ndarray) -> str:
    """What to do if float32 would round these by over a hundredth of their deviation. Otherwise empty."""
    spread = np.ptp(values)
    if not spread:
        return ""
    rounding = np.abs(values.astype(np.float32) - values).max()
    if rounding <= values.std() / 100:
        return ""
    if spread < np.finfo(np.float32).tiny:
        return "give the values in a smaller unit"
    least = np.format_float_positional(values.min(), trim="-")
    return f"subtract {least} from the values, and add it to the predictions"


def _rounded_like(cell: str, value: float) -> str:
    """`audit` writes six digits, and Excel may save them as 1.23E+06."""
    scientific = re.fullmatch(r"[-+]?\d[.,](\d{2,})E[-+]\d+", cell)
    return f"{value:.{len(scientific[1])}E}" if scientific else f"{value:.6g}"


def _read_numbers(column: Column) -> np.ndarray:
    """With a decimal point or a decimal comma, whichever fits the whole column. NaN stands for a missing one."""
    cells = ["" if cell in MISSING or cell == "?" else cell for cell in map(plain_digits, column.cells)]
    point = np.array([_number(cell, thousands=",", point=".") for cell in cells])
    comma = np.array([_number(cell, thousands=".", point=",") for cell in cells])
    comma_fits_better = np.isinf(comma).sum() < np.isinf(point).sum()
    values = comma if comma_fits_better else point
    name = column.heading or "the target"
    for row in np.flatnonzero(np.abs(values) > np.finfo(np.float32).max):
        raise TargetError(row, f"has {column.cells[row]!r} for {name}, which is no number that a record can hold")
    both_fit = not np.isinf([point, comma]).any()
    if both_fit and not any("." in cell for cell in cells):
        for row in np.flatnonzero(np.abs(point - comma) > 0):
            raise TargetError(
                row, f"has {cells[row]} for {name}: is that {point[row]:g} or {comma[row]:g}? Write it so"
            )
    return values


def _number(cell: str, thousands: str, point: str) -> float:
    """Infinite if the cell is no number in this style."""
    if not cell:
        return np.nan
    has_its_form = re.fullmatch(_DECIMAL % (thousands, point), cell, re.I)
    has_zero_thousands = re.match(rf"[-+]?0[{thousands}]", cell)
    if not has_its_form or has_zero_thousands:
        return np.inf
    try:
        return float(re.sub(f"[{thousands} ' ]", "", cell).replace(point, "."))
    except ValueError:
        return np.inf
