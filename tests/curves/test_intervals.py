"""Intervals over seeds."""

import pytest
from scipy import stats

from resattn.curves.intervals import difference, estimate


def test_intervals_are_scipys():
    values, others = [0.91, 0.93, 0.90], [0.85, 0.91, 0.80, 0.88]
    assert estimate(values).interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    welch = stats.ttest_ind(values, others, equal_var=False).confidence_interval()
    assert difference(values, others).interval == pytest.approx(tuple(welch))
    assert estimate([0.9]) == (0.9, None) and difference([1, 1], [1, 1]) == (0, 0)
