"""Held-out splits and folds, which go by the images' content."""

import numpy as np
from support import random_hashes

from resattn.data.splitting import assign_folds, hold_out, with_copies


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
        labels, 5, hashes, with_copies((np.arange(120) + 1) % 4 // 2 + np.arange(120) // 4 * 2, hashes), 0
    )
    assert [np.bincount(folds[labels == k]).tolist() for k in (0, 1)] == [[16] * 5, [8] * 5]
    assert not np.ptp(folds.reshape(-1, 4), axis=1).any()
