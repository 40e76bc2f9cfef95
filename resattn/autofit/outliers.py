"""Images that are like no other, by their features' nearest neighbours."""

import numpy as np
from sklearn import config_context
from sklearn.cluster import MiniBatchKMeans
from sklearn.neighbors import NearestNeighbors

from resattn.data.progress import progress

_NEIGHBOURS = 5
_THRESHOLD = 2.5  # robust standard deviations
_CLUSTER_SIZE, _CLUSTERS_SEARCHED = 256, 16
_MOST_SEARCHED_EXACTLY = 10_000
_QUERIES_AT_A_TIME = 4096


def outlier_scores(features: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """0 for an ordinary image. Else how far its neighbours are, in robust standard deviations above the median."""
    directions = features[np.unique(copies, return_index=True)[1]]
    if len(directions) < 2:
        return np.zeros(len(features))
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
    distances = neighbour_distances(directions, min(_NEIGHBOURS, len(directions) - 1)).mean(axis=1)
    excess = distances - np.median(distances)
    deviations = excess / max(1.4826 * np.median(np.abs(excess)), 1e-6)
    return np.where(deviations > _THRESHOLD, deviations, 0)[copies]


def neighbour_distances(points: np.ndarray, count: int) -> np.ndarray:
    """[points, count]: from each unit vector to its nearest others.

    An exact search takes quadratic time. So a large set is clustered, and each point searches only the clusters nearest
    to it, as in an inverted file (IVF) index.
    """
    if len(points) <= _MOST_SEARCHED_EXACTLY:
        with config_context(working_memory=64):
            return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points).kneighbors()[0]
    searched = _nearest_clusters(points)
    squares = np.full((len(points), count + 1), 4, np.float32)  # with each point's distance to itself
    with progress("neighbours", searched.max() + 1, "clusters") as bar:
        for cluster in range(searched.max() + 1):
            members, queries = points[searched[:, 0] == cluster], np.nonzero(searched == cluster)[0]
            for rows in np.split(queries, range(_QUERIES_AT_A_TIME, len(queries), _QUERIES_AT_A_TIME)):
                candidates = np.hstack([squares[rows], 2 - 2 * (points[rows] @ members.T)])
                squares[rows] = np.partition(candidates, count, axis=1)[:, : count + 1]
            bar.update()
    return np.sqrt(np.sort(squares, axis=1)[:, 1:].clip(0))


def _nearest_clusters(points: np.ndarray) -> np.ndarray:
    """[points, _CLUSTERS_SEARCHED], with each point's own cluster first."""
    clusters = len(points) // _CLUSTER_SIZE
    sample = points[np.random.default_rng(0).choice(len(points), 32 * clusters, replace=False)]
    centres = (
        MiniBatchKMeans(clusters, init="random", n_init=1, max_iter=5, random_state=0).fit(sample).cluster_centers_
    )
    # By the angle, or the short centres of loose clusters would be near to everything, and those clusters would grow.
    centres /= np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), 1e-12)
    blocks = np.split(points, range(_QUERIES_AT_A_TIME, len(points), _QUERIES_AT_A_TIME))
    return np.concatenate(
        [np.argsort(-(block @ centres.T), axis=1)[:, :_CLUSTERS_SEARCHED].astype(np.int32) for block in blocks]
    )
