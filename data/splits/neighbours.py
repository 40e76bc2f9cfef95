"""The nearest neighbours of unit vectors, in about linear time."""

import numpy as np

from resattn.base.progress import progress

SMALLEST_NORM = 1e-12
_CLUSTER_SIZE, _CLUSTERS_SEARCHED = 256, 16
_MOST_SEARCHED_EXACTLY = 10_000
_QUERIES_AT_A_TIME = 1024


def unit_vectors(points: np.ndarray) -> np.ndarray:
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), SMALLEST_NORM)


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of them, evenly spaced."""
    return rows[:: max(-(-len(rows) // count), 1)]


def nearest_neighbours(points: np.ndarray, count: int, floor: float = -2) -> tuple[np.ndarray, np.ndarray]:
    """Each [points, count]: the cosines with the nearest other points, falling, and their positions.

    An exact search takes quadratic time. So a large set is clustered, and each point searches only the clusters nearest
    to it, as in an inverted file (IVF) index. A `floor` saves time, and stands in for every lower cosine.
    """
    is_exact = len(points) <= _MOST_SEARCHED_EXACTLY
    searched = np.zeros((len(points), 1), int) if is_exact else _nearest_clusters(points)
    cosines, positions = np.full((len(points), count), floor, points.dtype), np.zeros((len(points), count), int)
    clusters = searched.max() + 1
    members_of, queries_of = _by_number(searched[:, 0], clusters), _by_number(searched.ravel(), clusters)
    with progress("neighbours", clusters, "clusters") as bar:
        for cluster, (members, queries) in enumerate(zip(members_of, queries_of, strict=True)):
            for rows in _blocks(queries // searched.shape[1]):
                candidates = points[rows] @ points[members].T
                is_member = searched[rows, 0] == cluster
                candidates[is_member, np.searchsorted(members, rows[is_member])] = -2  # the point itself
                is_better = candidates.max(axis=1, initial=-2) > cosines[rows].min(axis=1)
                rows, candidates = rows[is_better], np.hstack([cosines[rows[is_better]], candidates[is_better]])
                best = np.argpartition(candidates, -count, axis=1)[:, -count:]
                kept = np.take_along_axis(positions[rows], best.clip(max=count - 1), axis=1)
                positions[rows] = np.where(best < count, kept, members[(best - count).clip(0)])
                cosines[rows] = np.take_along_axis(candidates, best, axis=1)
            bar.update()
    order = np.argsort(-cosines, axis=1, kind="stable")
    return np.take_along_axis(cosines, order, axis=1), np.take_along_axis(positions, order, axis=1)


def _by_number(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions of each number."""
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers, minlength=count))[:-1])


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(_QUERIES_AT_A_TIME, len(rows), _QUERIES_AT_A_TIME))


def _nearest_clusters(points: np.ndarray) -> np.ndarray:
    """[points, _CLUSTERS_SEARCHED], with each point's own cluster first."""
    from sklearn.cluster import MiniBatchKMeans

    clusters = len(points) // _CLUSTER_SIZE
    sample = points[np.random.default_rng(0).choice(len(points), 32 * clusters, replace=False)]
    means = MiniBatchKMeans(clusters, init="random", n_init=1, max_iter=5, random_state=0).fit(sample)
    # By the angle, or the short centres of loose clusters would be near to everything, and those clusters would grow.
    centres, found = unit_vectors(means.cluster_centers_), []
    for block in _blocks(points):
        cosines = block @ centres.T
        nearest = np.argpartition(cosines, -_CLUSTERS_SEARCHED, axis=1)[:, -_CLUSTERS_SEARCHED:]
        found.append(np.take_along_axis(nearest, np.argsort(-np.take_along_axis(cosines, nearest, 1), axis=1), 1))
    return np.concatenate(found)
