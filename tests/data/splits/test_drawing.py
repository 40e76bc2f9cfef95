"""Held-out splits and folds, which go by the images' content."""

import numpy as np
from support import random_hashes

from resattn.data.splits import drawing
from resattn.data.splits.drawing import assign_folds
from resattn.data.splits.related import Images


def hold_out(labels, fraction, hashes, seed=0):
    return drawing.hold_out(Images(hashes, labels, np.zeros(len(labels), int)), fraction, seed)


def test_every_class_that_has_two_groups_is_on_both_sides(random):
    labels, groups = (
        np.repeat([0, 1, 2, 3], [60, 30, 2, 5]),
        np.r_[np.arange(60), 60 + np.arange(30) // 15, 62, 63, [64] * 5],
    )
    held = drawing.hold_out(Images(random_hashes(random, 97), labels, groups + 1), 0.1)
    assert set(labels[held]) == {0, 1, 2} and set(labels[~held]) == {0, 1, 2, 3}


def test_other_images_move_next_to_none_between_the_sides_or_the_folds(random):
    hashes, labels = random_hashes(random, 402), np.arange(402) % 5
    kept = random.permutation(np.arange(2, 402))  # two are added, two removed, one relabelled, and all renamed
    changed = np.where(kept == 7, 0, labels[kept])
    before, after = hold_out(labels[:400], 0.1, hashes[:400]), hold_out(changed, 0.1, hashes[kept])
    assert np.bincount(labels[:400][before]).tolist() == [8] * 5
    assert len(set(np.flatnonzero(before)) ^ set(kept[after])) <= 3
    assert np.mean(before & hold_out(labels[:400], 0.1, hashes[:400], seed=1)) < 0.03
    old, new = (
        assign_folds(y, 5, x, np.arange(400), 0) for x, y in ((hashes[:400], labels[:400]), (hashes[kept], changed))
    )
    assert np.sum(old[kept[kept < 400]] != new[kept < 400]) <= 12


def test_folds_are_stratified_and_keep_groups_and_copies_whole(random):
    labels, hashes = np.repeat([0, 1], [80, 40]), random_hashes(random, 60).repeat(2, axis=0)
    folds = assign_folds(
        labels,
        5,
        hashes,
        Images(hashes, labels, 1 + (np.arange(120) + 1) % 4 // 2 + np.arange(120) // 4 * 2).known_groups,
        0,
    )
    assert [np.bincount(folds[labels == k]).tolist() for k in (0, 1)] == [[16] * 5, [8] * 5]
    assert not np.ptp(folds.reshape(-1, 4), axis=1).any()


def test_a_class_of_two_scenes_keeps_both_for_training(random):
    scenes = np.r_[np.arange(100) // 5, 20 + np.arange(100) // 50]
    features, labels = random.normal(size=(22, 64))[scenes] + random.normal(0, 0.005, (200, 64)), np.arange(200) // 100
    held = drawing.hold_out(Images(random_hashes(random, 200), labels, np.zeros(200, int), features), 0.1)
    assert np.bincount(labels[held]).tolist() == [10, 10] and not np.ptp(1 * held[:100].reshape(-1, 5), axis=1).any()
