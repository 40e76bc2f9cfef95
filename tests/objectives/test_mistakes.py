"""How each kind of target describes a mistake, and its baseline."""

import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.dummy import DummyRegressor

from resattn.objectives.multilabel import Multilabel
from resattn.objectives.regression import Regression


def test_a_mistake_in_tags_names_the_missed_and_added_ones_and_the_baseline_ranks_nothing():
    objective, labels = (
        Multilabel(["a", "b", "c"], "cross-entropy"),
        np.array([[1, 0, 1], [0, 0, 0], [1, 1, 0], [1, 0, 0]]),
    )
    found = objective.assess(np.tile([0.9, 0.6, 0.2], (4, 1)), labels)
    assert found.findings(0) == [("true", "a, c", False, ""), ("missed", "c", True, "20%"), ("added", "b", True, "60%")]
    assert found.findings(1)[0].remark == "no tags"
    assert objective.baseline(labels).value == pytest.approx(sk.average_precision_score(labels, np.ones((4, 3))))


def test_a_mistake_in_numbers_is_rounded_to_each_spread_and_the_baseline_is_the_median():
    objective = Regression(["price", "depth"], "mse", mean=[1e6, 0], std=[4000, 0.05])
    labels = np.array([[1_000_123.456, 0.0123456], [1e6, 0.1], [1_009_000, 0.02]])
    lines = objective.assess(labels + np.array([100, 0.05]), labels).findings(0)
    assert [(each.label, each.text, each.remark) for each in lines] == [
        ("depth", "predicted 0.0623", "true 0.0123"),
        ("price", "predicted 1000223", "true 1000123"),
    ]
    median = DummyRegressor(strategy="median").fit(labels, labels).predict(labels)
    assert objective.baseline(labels).value == pytest.approx(sk.mean_absolute_error(labels, median))
