"""What `fit` and `audit` do differently on many images or classes."""

import numpy as np
import pytest

from resattn.autofit.cross_validation import FOLDS, CrossValidation
from resattn.autofit.outliers import outlier_scores
from resattn.objectives.classification import Classification


def clustered(count, classes, features, noise):
    random = np.random.default_rng(0)
    labels = np.arange(count) % classes
    points = random.normal(size=(classes, features))[labels] + noise * random.normal(size=(count, features))
    return points.astype(np.float32), labels


def cross_validation(features, labels):
    objective = Classification([str(name) for name in range(labels.max() + 1)], "cross-entropy")
    hashes = np.random.default_rng(1).integers(0, 999, (len(labels), 34), np.int16)
    return CrossValidation(objective, features, labels, hashes, np.arange(len(labels)), labels < 0, True, 0)


@pytest.mark.parametrize(("count", "folds"), [(1000, FOLDS), (4000, 2), (9000, 1)])
def test_the_penalty_is_chosen_on_enough_folds_and_the_others_are_filled_in_on_request(count, folds):
    features, labels = clustered(count, 20, 16, noise=1.5)
    probing = cross_validation(features, labels)
    first = probing.is_predicted
    assert first.sum() == count * folds // FOLDS and not probing.logits[~first].any()
    probing.predict_all()
    assert probing.is_predicted.all()
    for fold in range(FOLDS):
        held = probing.folds(FOLDS) == fold
        exact = probing.probe(~held).fit(probing.penalty)(features[held])
        assert np.mean(probing.logits[held].argmax(1) == exact.argmax(1)) > 0.97


def test_no_fold_is_predicted_by_a_head_that_saw_it():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 2500)
    probing = cross_validation(random.normal(size=(2500, 500)).astype(np.float32), labels)
    later = ~probing.is_predicted
    probing.predict_all()
    assert later.any() and np.mean(probing.logits[later].argmax(1) == labels[later]) < 0.56  # on its own images, 0.68


def test_the_approximate_search_finds_every_outlier():
    points, _ = clustered(12_000, 50, 24, noise=0.4)
    points[::2000] = np.random.default_rng(1).normal(size=(6, 24))
    assert sorted(np.argsort(-outlier_scores(points, np.arange(len(points))))[:6]) == list(range(0, 12_000, 2000))
