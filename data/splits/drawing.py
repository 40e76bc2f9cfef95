"""Held-out splits and folds. An image's side depends on its content and the seed, and related images follow it."""

import numpy as np

from resattn.data.splits.related import Images

_MOST_SPARED = 0.3  # of a stratum, for the sake of keeping a scene whole


def hold_out(images: Images, fraction: float, seed: int = 0, excluded: np.ndarray | None = None) -> np.ndarray:
    """Mark about `fraction` of each stratum, and some of every stratum that has two known groups.

    Images that are `excluded` stay in training, with their groups. A stratum of very few scenes cannot spare one, so
    there only copies and the user's groups stay whole.
    """
    strata, held = images.strata, np.zeros(len(images.strata), bool)
    barred = np.zeros_like(held) if excluded is None else excluded
    for group_of, most in (images.groups, max(_MOST_SPARED, 2 * fraction)), (images.known_groups, 1):
        order = np.argsort(_random_keys(images.hashes, group_of, seed), kind="stable")
        order = order[~np.isin(order, group_of[barred | np.isin(strata, strata[held])])]
        held |= _take_groups(strata, fraction, group_of, order)
        held = _with_every_stratum(held, strata, group_of, order, most)
    return held


def hold_out_by_position(
    strata: np.ndarray, fraction: float, seed: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """For sets that never change. Checkpoints of formats 1 and 2 validated on such a split, with seed 0."""
    group_of = np.arange(len(strata)) if groups is None else np.unique(groups, return_inverse=True)[1]
    return _take_groups(strata, fraction, group_of, np.random.default_rng(seed).permutation(group_of.max() + 1))


def assign_folds(strata: np.ndarray, count: int, hashes: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Each image's fold. `groups` are numbered from 0, and hold all copies.

    A stratum's groups are put in a random order by content and cut into `count` equal parts, so a new image shifts
    only those at the cuts. scikit-learn's folds go by position.
    """
    keys, sizes = _random_keys(hashes, groups, seed), np.bincount(groups)
    stratum_of = np.full(len(sizes), strata.max())
    np.minimum.at(stratum_of, groups, strata)
    folds = _cut(keys, sizes, stratum_of, count)
    if len(np.unique(folds)) < min(count, len(sizes)):  # too few groups to stratify, or one that is very large
        folds = _cut(keys, np.ones_like(sizes), np.zeros_like(sizes), count)
    return folds[groups]


def _with_every_stratum(
    held: np.ndarray, strata: np.ndarray, group_of: np.ndarray, order: np.ndarray, most: float
) -> np.ndarray:
    """A stratum without a held-out image gives its smallest group, if that takes less than `most` of any stratum."""
    sizes, totals, turns = np.bincount(group_of), np.bincount(strata), np.full(group_of.max() + 1, -1)
    turns[order] = np.arange(len(order))
    for stratum in np.setdiff1d(strata, strata[held]):
        own = np.unique(group_of[(strata == stratum) & (turns[group_of] >= 0)])
        for group in [] if held[strata == stratum].any() else own[np.lexsort([turns[own], sizes[own]])]:
            with_it, touched = held | (group_of == group), strata[group_of == group]
            if (np.bincount(strata[with_it])[touched] < most * totals[touched]).all():
                held = with_it
                break
    return held


def _random_keys(hashes: np.ndarray, group_of: np.ndarray, seed: int) -> np.ndarray:
    """A random number for each group. It comes from one image, so that most new members leave it as it is."""
    keys = _scramble(np.full(len(hashes), seed, np.uint64))
    for column in hashes.T:
        keys = _scramble(keys ^ column.astype(np.uint16))
    lowest = np.full(group_of.max() + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(lowest, group_of, keys)
    return _scramble(lowest)  # or large groups would come first


def _scramble(numbers: np.ndarray) -> np.ndarray:
    """A step of SplitMix64."""
    numbers = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        numbers = (numbers ^ numbers >> np.uint64(shift)) * np.uint64(factor)
    return numbers ^ numbers >> np.uint64(31)


def _cut(keys: np.ndarray, sizes: np.ndarray, stratum_of: np.ndarray, count: int) -> np.ndarray:
    order, folds = np.lexsort([keys, stratum_of]), np.zeros(len(keys), int)
    strata, totals = stratum_of[order], np.bincount(stratum_of, sizes)
    middles = np.cumsum(sizes[order]) - sizes[order] / 2 - (np.cumsum(totals) - totals)[strata]
    # Each stratum starts in another fold, or the small ones would all fill the same few.
    folds[order] = ((middles * count / totals[strata]).astype(int) + strata) % count
    return folds


def _take_groups(strata: np.ndarray, fraction: float, group_of: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Take each group in turn if that brings its strata closer to `fraction`. Every stratum keeps some images.

    scikit-learn's splitters refuse a class of one image, or take only fractions of the form 1/k.
    """
    totals = np.bincount(strata)
    wanted = np.minimum(np.round(totals * fraction), totals - 1).tolist()
    cells, counts = np.unique(group_of.astype(np.int64) * len(totals) + strata, return_counts=True)
    starts = np.searchsorted(cells // len(totals), np.arange(group_of.max() + 2)).tolist()
    members = list(zip((cells % len(totals)).tolist(), counts.tolist(), strict=True))
    sizes, taken, is_held = totals.tolist(), [0] * len(totals), np.zeros(len(starts) - 1, bool)
    for group in order.tolist():
        own = members[starts[group] : starts[group + 1]]
        change_in_error = sum(n * (n - 2 * (wanted[k] - taken[k])) / sizes[k] for k, n in own)
        if change_in_error < 0 and all(taken[k] + n < sizes[k] for k, n in own):
            is_held[group] = True
            for stratum, count in own:
                taken[stratum] += count
    return is_held[group_of]
