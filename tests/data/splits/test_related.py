"""Groups of related images, and the clustering behind them."""

import numpy as np
import pytest
from scenes import burst, hashes, scene, under_a_fixed_camera
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, completeness_score
from support import random_hashes

from resattn.data.splits import neighbours
from resattn.data.splits.linkage import average_linkage
from resattn.data.splits.neighbours import nearest_neighbours, unit_vectors
from resattn.data.splits.related import Images


def without_groups(found, labels, features=None):
    return Images(found, np.asarray(labels), np.zeros(len(labels), int), features)


def test_average_linkage_is_scipys(random):
    sizes = random.integers(1, 30, 40)
    points = unit_vectors(random.normal(size=(40, 48)).repeat(sizes, axis=0) + random.normal(0, 0.6, (sizes.sum(), 48)))
    theirs = fcluster(linkage(points, "average", "cosine"), 0.5, "distance")
    assert adjusted_rand_score(theirs, average_linkage(points, np.zeros(len(points), int), 0.5, 0.5)) == 1


def test_a_slow_drift_does_not_chain_into_one_group():
    angles = np.linspace(0, 3, 300)
    groups = average_linkage(np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros(300, int), 0.9, 0.9)
    assert 3 <= groups.max() + 1 <= 10


@pytest.mark.parametrize("most_searched_exactly", [0, 10**6])
def test_the_search_finds_nearly_all_neighbours(random, monkeypatch, most_searched_exactly):
    monkeypatch.setattr(neighbours, "_MOST_SEARCHED_EXACTLY", most_searched_exactly)
    points = unit_vectors(random.normal(size=(50, 24)).repeat(160, axis=0) + random.normal(0, 0.4, (8000, 24)))
    cosines, positions = (each[::20] for each in nearest_neighbours(points, 5))
    assert np.mean(positions == np.argsort(cdist(points[::20], points))[:, 1:6]) > 0.99
    np.testing.assert_allclose(cosines, np.einsum("if,inf->in", points[::20], points[positions]))


def test_hashes_alone_find_bursts_and_their_mirror_images():
    frames = [frame for number in range(80) for frame in burst(number)]
    frames[::5] = [frame.transpose(0) for frame in frames[::5]]
    truth = np.arange(400) // 5
    images = without_groups(hashes(frames), truth % 2)
    assert images.known_groups.max() > 300
    assert completeness_score(truth, images.groups) > 0.97 and images.groups.max() > 40


def test_features_find_relatives_that_share_no_pixels(random):
    truth = np.arange(400) // 4
    features = random.normal(size=(100, 64))[truth] + random.normal(0, 0.4, (400, 64)) + 3 * (truth[:, None] % 2)
    groups = without_groups(random_hashes(random, 400), truth % 2, features).groups
    assert completeness_score(truth, groups) > 0.99 and groups.max() > 50


@pytest.mark.parametrize("labels", [np.arange(400) % 2, np.arange(400) % 100, 1 * (np.arange(400) < 16)])
def test_unrelated_images_stay_apart(random, labels):
    features = random.normal(size=(400, 64)) + random.normal(size=(100, 64))[labels]
    images = without_groups(hashes(map(scene, range(400))), labels, features)
    assert images.groups.max() > 340 and not images.related_to_first(300).any()


def test_the_users_groups_always_hold(random):
    patients = 1 + np.arange(300) // 3
    groups = Images(random_hashes(random, 300), np.arange(300) % 2, patients).groups
    assert completeness_score(patients, groups) == pytest.approx(1) and groups.max() > 80


def test_a_split_through_bursts_is_related_and_one_between_them_is_not():
    found, truth = hashes(frame for number in range(80) for frame in burst(number)), np.arange(400) // 5
    assert not without_groups(found, truth % 2).related_to_first(300).any()
    order = np.argsort(np.arange(400) % 5 == 2, kind="stable")
    assert without_groups(found[order], truth[order] % 2).related_to_first(320).mean() > 0.95


def test_look_alikes_with_other_labels_make_no_groups(random):
    labels = np.arange(200) % 2
    images = without_groups(hashes(under_a_fixed_camera(random, 60, label) for label in labels), labels)
    assert images.groups.max() == 199 and not images.related_to_first(150).any()


def test_images_that_only_share_their_tags_are_not_related(random):
    tags = random.integers(0, 2, (400, 3)).astype(np.float32)
    features = tags @ random.normal(size=(3, 64)) + random.normal(0, 0.2, (400, 64)) + 5
    images = Images(random_hashes(random, 400), tags[:, 0].astype(int), np.zeros(400, int), features, tags)
    assert images.groups.max() > 340
