"""The score of unknown images, and its threshold."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from resattn.model.ood import ClassStatistics, Detector, fewest_held_out


def test_the_distance_is_scipys_mahalanobis_with_a_shrunk_covariance():
    random = np.random.default_rng(0)
    classes = random.integers(0, 3, 200) * 2
    features = (random.normal(size=(200, 8)) @ random.normal(size=(8, 8)) + 3 * np.eye(8)[classes]).astype(np.float32)
    queries = random.normal(size=(30, 8)).astype(np.float32)
    points, others = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features, queries))
    means = np.stack([points[classes == label].mean(axis=0) for label in (0, 2, 4)])
    covariance = np.cov((points - means[classes // 2]).T, bias=True)
    precision = np.linalg.inv(covariance / covariance.diagonal().mean() + np.eye(8))
    expected = cdist(others, means, "mahalanobis", VI=precision).min(axis=1) ** 2
    np.testing.assert_allclose(ClassStatistics.of(features, classes).distances(queries), expected, atol=1e-4)


def test_classes_of_one_image_have_a_distance_too():
    lone = ClassStatistics.of(np.float32([[2, 0], [0, 3]]), np.arange(2))
    np.testing.assert_allclose(lone.distances(np.float32([[5, 0], [-1, 0], [0, 0]])), [0, 2, 1], atol=1e-6)


@pytest.mark.parametrize(("fraction", "count"), [(0.05, 19), (0.05, 400), (0.2, 100)])
def test_on_average_the_threshold_flags_its_fraction_of_new_images(fraction, count):
    draws = np.random.default_rng(0).random((2000, count))
    flagged = [1 - Detector.of(None, scores, np.zeros(count), fraction, count).threshold for scores in draws]
    assert np.mean(flagged) == pytest.approx(fraction, abs=0.004)


def test_flagging_a_twentieth_takes_19_images():
    assert fewest_held_out(0.05) == 19


def test_a_threshold_from_few_groups_seldom_flags_twice_its_fraction(random):
    draws = random.random((2000, 60)).repeat(5, axis=1)
    flagged = np.array([1 - Detector.of(None, scores, np.zeros(300), 0.05, 60).threshold for scores in draws])
    assert np.mean(flagged > 0.1) < 0.04 and flagged.mean() > 0.01


def test_close_logits_make_an_image_less_familiar_with_half_the_weight_of_the_distance():
    statistics, features = ClassStatistics.of(np.float32(np.eye(2)), np.arange(2)), np.float32([[1, 0], [1, 0]])
    detector = Detector.of(statistics, np.array([0.0, 2.0]), np.array([8.0, 0.0]), 0.5, 2)  # deviations of 1 and 4
    close, clear = detector.scores(np.float32([[3, 0, 3], [0, 8, -1]]), features)
    assert close - clear == pytest.approx(8 * 0.5 / 4)
