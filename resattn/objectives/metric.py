"""A metric, as the loop and the objectives both know it. Imports no MXNet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Metric:
    """`measure(outputs, targets)` gives a value or a row for each sample, from NumPy arrays.

    The metric is their mean over all batches and workers or, with `summarize`, what that makes of all rows.
    """

    name: str
    measure: Callable[[Arrays, Any], np.ndarray]
    higher_is_better: bool | None = True  # None for a list or table, which cannot be monitored
    summarize: Callable[[np.ndarray], Any] | None = None
    format: str = ".6f"  # in the log
