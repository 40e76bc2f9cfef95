"""Means over a few seeds, with 95% intervals from Student's t."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from resattn.base.quiet import ignore_warnings


class Estimate(NamedTuple):
    mean: float
    margin: float | None  # half of the interval; one seed gives none

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)


def estimate(values: Sequence[float]) -> Estimate:
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean, None)
    return Estimate(mean, _margin(stats.ttest_1samp, values, 0) if np.ptp(values) else 0.0)


def difference(values: Sequence[float], others: Sequence[float]) -> Estimate:
    """The difference of the two means, with Welch's interval, which does not assume equal variances."""
    gap = float(np.mean(values) - np.mean(others))
    if min(len(values), len(others)) < 2:
        return Estimate(gap, None)
    if not (np.ptp(values) or np.ptp(others)):
        return Estimate(gap, 0.0)
    return Estimate(gap, _margin(stats.ttest_ind, values, others, equal_var=False))


def _margin(test: Callable[..., Any], *samples: Any, **options: Any) -> float:
    with ignore_warnings(RuntimeWarning):  # about a group whose values are all equal
        low, high = test(*samples, **options).confidence_interval(0.95)
    return float(high - low) / 2
