"""Confidence intervals, checked by how often they cover the truth."""

import numpy as np
import pytest

from resattn.objectives import score as scoring
from resattn.objectives.metric import Metric
from resattn.objectives.score import score_of_rows

MEAN = Metric("mean", None)


def test_a_proportion_gets_wilsons_interval():
    found = score_of_rows(MEAN, 1.0 * (np.arange(100) < 90))
    assert (found.value, *found.interval) == pytest.approx((0.9, 0.8256, 0.9448), abs=1e-4)


@pytest.mark.parametrize("groups", [6, 40])
def test_the_interval_covers_the_truth_although_a_groups_images_err_together(random, groups):
    group_of, covered = np.arange(groups).repeat(8), 0
    for _ in range(400):
        low, high = score_of_rows(
            MEAN, random.random(8 * groups) < random.beta(0.7, 0.3, groups)[group_of], group_of
        ).interval
        covered += low <= 0.7 <= high
    assert covered > 0.9 * 400


def test_a_large_set_gets_an_interval_from_smaller_draws(random, monkeypatch):
    monkeypatch.setattr(scoring, "_MOST_RESAMPLED", 500)
    low, high = score_of_rows(MEAN, random.normal(size=8000)).interval
    assert high - low == pytest.approx(2 * 1.96 / 8000**0.5, rel=0.25)


def test_a_missing_interval_is_said_and_decides_nothing(random):
    few, many = score_of_rows(MEAN, random.normal(size=5)), score_of_rows(MEAN, random.normal(9, 1, 50))
    assert "no interval from only 5 independent images" in str(few) and not many.clearly_beats(few)


def test_a_perfect_score_is_not_certain():
    assert score_of_rows(Metric("lowest", None, summarize=np.min), np.ones(20)).interval[0] < 0.9
