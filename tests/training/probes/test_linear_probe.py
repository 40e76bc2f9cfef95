"""The linear probe, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge

from resattn.objectives.classification import Classification
from resattn.objectives.regression import Regression
from resattn.training.probes.linear import Probe

ABC = Classification(list("abc"), "cross-entropy")


@pytest.fixture(params=[6, 120], ids=["fewer than the images", "more than the images"])
def features(request, random):
    width = request.param
    return (random.normal(size=(80, width)) @ random.normal(size=(width, width)) * 5 + 20).astype(np.float32)


def scale(features):
    return (features - features.mean(0)) / features.var(0).mean() ** 0.5


def test_on_classes_it_is_scikit_learns_logistic_regression(features, random):
    scaled = scale(features)
    labels = (scaled[:, :3] + random.normal(size=(80, 3))).argmax(1)
    ours = Probe(features, ABC.targets(labels), ABC, has_bias=True).fit(0.02)(features)
    theirs = LogisticRegression(C=1 / (0.02 * 80), tol=1e-8, max_iter=999).fit(scaled, labels)
    np.testing.assert_allclose(softmax(ours, axis=1), theirs.predict_proba(scaled), atol=2e-3)


def test_on_real_numbers_it_is_scikit_learns_ridge_regression(features, random):
    scaled = scale(features)
    values = scaled[:, :1] + random.normal(size=(80, 1))
    ours = Probe(features, values, Regression(["x"], "mse"), has_bias=True).fit(0.3)(features)
    np.testing.assert_allclose(ours[:, 0], Ridge(0.3 * 80 / 2).fit(scaled, values[:, 0]).predict(scaled), atol=2e-3)
