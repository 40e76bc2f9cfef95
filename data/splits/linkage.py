"""Average-linkage clustering of unit vectors in about linear time, and other arithmetic of groups."""

import numpy as np

from resattn.data.splits.neighbours import nearest_neighbours, unit_vectors

_NEIGHBOURS = 10
_PAIRS_AT_A_TIME = 8192


def average_linkage(points: np.ndarray, strata: np.ndarray, within: float, across: float) -> np.ndarray:
    """A group number for each point. Groups merge while the mean cosine between their points is above a threshold.

    That is `within` for groups of one stratum, and else `across`. Unlike single linkage, this does not chain.
    SciPy's takes quadratic time and memory, so only near neighbours are candidates here.
    """
    groups = np.arange(len(points))
    while groups.max():
        means, firsts = mean_by_group(points, groups), np.unique(groups, return_index=True)[1]
        cosines, neighbours = nearest_neighbours(unit_vectors(means), min(_NEIGHBOURS, len(means) - 1), floor=within)
        rows, ranks = np.nonzero(cosines > cosines.dtype.type(within))
        pairs = np.stack([rows, neighbours[rows, ranks]])
        merged = _merge(means, np.bincount(groups), strata[firsts], pairs, within, across)
        groups = merged[groups]
        if np.bincount(merged).max() <= _NEIGHBOURS:  # no group can have filled its members' lists of neighbours
            break
    return groups


def _merge(
    means: np.ndarray, sizes: np.ndarray, strata: np.ndarray, pairs: np.ndarray, within: float, across: float
) -> np.ndarray:
    """Merge, round by round, all pairs that are each other's best. The mean cosine is the product of the means."""
    count = len(means)
    groups, cosines = np.arange(count), np.zeros(0)
    settled, changed = np.zeros((2, 0), int), pairs
    while True:
        changed = np.stack(np.divmod(np.unique(changed.min(axis=0) * count + changed.max(axis=0)), count))
        blocks = np.split(changed, range(_PAIRS_AT_A_TIME, changed.shape[1], _PAIRS_AT_A_TIME), axis=1)
        new = np.concatenate([np.einsum("ij,ij->i", means[first], means[second]) for first, second in blocks])
        thresholds = np.where(strata[changed[0]] == strata[changed[1]], within, across)
        is_close = (changed[0] != changed[1]) & (new > thresholds)
        pairs, cosines = np.hstack([settled, changed[:, is_close]]), np.concatenate([cosines, new[is_close]])
        if not len(cosines):
            return np.unique(groups, return_inverse=True)[1]
        order = np.argsort(cosines, kind="stable")
        pairs, cosines, ranks = pairs[:, order], cosines[order], np.arange(len(order))
        best = np.full(count, -1)
        best[pairs.T.ravel()] = ranks.repeat(2)  # the last assignment wins
        kept, gone = pairs[:, (best[pairs] == ranks).all(axis=0)]
        weights = (sizes[gone] / (sizes[kept] + sizes[gone]))[:, None]
        means[kept] += weights * (means[gone] - means[kept])
        sizes[kept] += sizes[gone]
        renamed, is_merged = np.arange(count), np.zeros(count, bool)
        renamed[gone], is_merged[kept] = kept, True
        groups, pairs = renamed[groups], renamed[pairs]
        is_changed = is_merged[pairs].any(axis=0)
        settled, cosines, changed = pairs[:, ~is_changed], cosines[~is_changed], pairs[:, is_changed]


def mean_by_group(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`groups` are numbered from 0."""
    from scipy.sparse import csr_matrix

    weights = (1 / np.bincount(groups)[groups]).astype(points.dtype)
    return csr_matrix((weights, (groups, np.arange(len(groups))))) @ points


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Groups, numbered from 0, in which images stay together that share either number."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    first, second = (np.unique(each, return_inverse=True)[1] for each in (first, second))
    size = first.max() + second.max() + 2
    links = coo_matrix((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return connected_components(links, directed=False)[1][first]
