"""How each kind of target describes a mistake, and its baseline."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.dummy import DummyRegressor

from resattn.objectives.multilabel import Multilabel
from resattn.objectives.regression import Regression

TAGS = Multilabel(["a", "b", "c"], "cross-entropy")
TAG_LABELS = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0], [1, 0, 0]])
NUMBERS = Regression(["price", "depth"], "mse", mean=[1e6, 0], std=[4000, 0.05])
NUMBER_LABELS = np.array([[1_000_123.456, 0.0123456], [1e6, 0.1], [1_009_000, 0.02]])


def test_a_mistake_in_tags_names_the_missed_and_added_ones():
    found = TAGS.assess(np.tile([0.9, 0.6, 0.2], (4, 1)), TAG_LABELS)
    assert found.findings(0) == [("true", "a, c", False, ""), ("missed", "c", True, "20%"), ("added", "b", True, "60%")]
    assert found.findings(1)[0].remark == "no tags"


def test_the_baseline_of_tags_ranks_nothing():
    assert TAGS.baseline(TAG_LABELS).value == pytest.approx(sk.average_precision_score(TAG_LABELS, np.ones((4, 3))))


def test_a_mistake_in_numbers_is_rounded_to_each_spread():
    lines = NUMBERS.assess(NUMBER_LABELS + np.array([100, 0.05]), NUMBER_LABELS).findings(0)
    assert [(each.label, each.text, each.remark) for each in lines] == [
        ("depth", "predicted 0.0623", "true 0.0123"),
        ("price", "predicted 1000223", "true 1000123"),
    ]


def test_the_baseline_of_numbers_is_the_median():
    median = DummyRegressor(strategy="median").fit(NUMBER_LABELS, NUMBER_LABELS).predict(NUMBER_LABELS)
    assert NUMBERS.baseline(NUMBER_LABELS).value == pytest.approx(sk.mean_absolute_error(NUMBER_LABELS, median))
