"""Intervals over seeds."""

import pytest
from scipy import stats

from resattn.curves.intervals import difference, estimate


def test_a_means_interval_is_scipys():
    values = [0.91, 0.93, 0.90]
    assert estimate(values).interval == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_a_differences_interval_is_welchs():
    values, others = [0.91, 0.93, 0.90], [0.85, 0.91, 0.80, 0.88]
    welch = stats.ttest_ind(values, others, equal_var=False).confidence_interval()
    assert difference(values, others).interval == pytest.approx(tuple(welch))


def test_one_value_has_no_interval_and_equal_values_have_no_width():
    assert estimate([0.9]) == (0.9, None) and difference([1, 1], [1, 1]) == (0, 0)
