"""Find copies of an image by their hashes, in a k-d tree. A copy may be resized, re-encoded or mirrored."""

from collections.abc import Iterator

import numpy as np

from resattn.data.splits.hashes import HASH_LENGTH, MIRROR_SIGNS, STEPS_PER_LEVEL, unique_hashes
from resattn.data.splits.neighbours import spread

_NEIGHBOURS = 5
_MOST_SEARCHED_EXACTLY = 20_000
# Two hashes are of one image if their distance, in grey levels, is within all three limits. The last one is for sets
# whose images are all much alike, as on a production line.
_MAX_DISTANCE = 6.0
_CONTRAST_FRACTION, _ROUNDING = 0.08, 1.0
_USUAL_DISTANCE_FRACTION = 0.25
_GAP = 3  # an image's copies are so many times closer to it than the next image is
_CLASSES_SAMPLED, _IMAGES_SAMPLED = 8, 32
_FEWEST_AS_EVIDENCE = 5


def copy_radius(hashes: np.ndarray, strata: np.ndarray | None = None) -> float:
    """How far a copy's hash may be from that of one of these images.

    Under a fixed camera, different photos come as close as copies do. The labels show that: many such pairs differ in
    their class, or most of a class would be one image. The radius is then 0, so only equal hashes count.
    """
    samples = [] if strata is None else _close_to_samples(hashes, strata)
    if any(_contradicts(*each) or _is_one_image(*each) for each in samples):
        return 0.0
    points = hashes[unique_hashes(hashes)[0]] / STEPS_PER_LEVEL
    return min(_MAX_DISTANCE, _USUAL_DISTANCE_FRACTION * _usual_distance(points))


def has_contradicting_copies(hashes: np.ndarray, strata: np.ndarray) -> bool:
    """Whether many images of some class are as close as a copy to one of another class."""
    return any(_contradicts(*each) for each in _close_to_samples(hashes, strata))


def group_copies(hashes: np.ndarray, radius: float, mirrored: bool = True) -> np.ndarray:
    """A group number for each image, the same for all of its copies."""
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    firsts, numbers = unique_hashes(hashes)
    distinct = hashes[firsts]
    first, second = _matches(distinct, distinct, radius, _NEIGHBOURS + 1, mirrored)
    links = coo_matrix((np.ones(len(first), bool), (first, second)), (len(distinct), len(distinct)))
    groups = connected_components(links, directed=False)[1]
    if np.bincount(groups).max() > _NEIGHBOURS:  # these may have filled each other's lists, and hidden more copies
        return group_copies(distinct[np.unique(groups, return_index=True)[1]], radius, mirrored)[groups][numbers]
    return groups[numbers]


def has_copy(hashes: np.ndarray, among: np.ndarray, radius: float) -> np.ndarray:
    """For each image, whether it or a copy of it is one of `among`."""
    found = np.zeros(len(hashes), bool)
    if len(among) and len(hashes):
        found[_matches(hashes, among, radius, 1, mirrored=True)[0]] = True
    return found


def _matches(hashes: np.ndarray, among: np.ndarray, radius: float, most: int, mirrored: bool) -> np.ndarray:
    """[2, pairs]: a position in `hashes`, and that of a copy in `among`."""
    from scipy.spatial import KDTree

    points, known = hashes / STEPS_PER_LEVEL, among / STEPS_PER_LEVEL
    # An exact search scales badly. Approximate ones on several random rotations miss almost none.
    trees, eps = (1, 0) if len(among) <= _MOST_SEARCHED_EXACTLY else (4, 8)
    pairs, limits = [], _limits(points)[:, None]
    for seed in range(trees):
        rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(HASH_LENGTH, HASH_LENGTH)))[0]
        axes = rotation if seed else np.eye(HASH_LENGTH)
        tree = KDTree(known @ axes, compact_nodes=False, balanced_tree=False)
        order = tree.indices if hashes is among else np.arange(len(points))  # neighbours in turn stay in the cache
        for signs in (1, MIRROR_SIGNS) if mirrored else (1,):
            distances, found = tree.query(
                points[order] * signs @ axes, range(1, most + 1), eps, distance_upper_bound=radius + 1e-6, workers=-1
            )
            rows, ranks = np.nonzero(distances <= limits[order])
            pairs.append([order[rows], found[rows, ranks]])
    return np.concatenate(pairs, axis=1)


def _limits(points: np.ndarray) -> np.ndarray:
    return _CONTRAST_FRACTION * np.linalg.norm(points[:, 3:], axis=1) + _ROUNDING


def _distances(points: np.ndarray, sample: np.ndarray) -> Iterator[np.ndarray]:
    """From each of the sample's positions to all points."""
    squares = np.square(points).sum(axis=1)
    return (np.sqrt(np.maximum(squares - 2 * (points @ points[at]) + squares[at], 0)) for at in sample)


def _usual_distance(points: np.ndarray) -> float:
    """From an image to its near neighbours, beyond its copies, however many those are."""
    if len(points) < 3:
        return np.inf
    found = []
    for distances in _distances(points, spread(np.arange(len(points)), 2 * _IMAGES_SAMPLED)):
        last = min(np.count_nonzero(distances <= _MAX_DISTANCE) + _NEIGHBOURS, len(points)) - 1
        nearest = np.sort(np.partition(distances, last)[: last + 1])
        gaps = np.flatnonzero((nearest[1:] >= _GAP * nearest[:-1]) & (nearest[:-1] <= _MAX_DISTANCE))
        found.append(nearest[min(gaps.max(initial=0) + _NEIGHBOURS, last)])
    return float(np.median(found))


def _close_to_samples(hashes: np.ndarray, strata: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For some classes: which distinct images are of it, and which are as close as a copy to each of a few of those."""
    firsts = unique_hashes(hashes)[0]
    points, strata = hashes[firsts] / STEPS_PER_LEVEL, strata[firsts]
    classes, counts = np.unique(strata, return_counts=True)
    order, limits = np.argsort(counts, kind="stable"), np.minimum(_limits(points), _MAX_DISTANCE)
    for stratum in classes[order][counts[order] >= _FEWEST_AS_EVIDENCE][:_CLASSES_SAMPLED]:  # defects are rare
        sample = spread(np.flatnonzero(strata == stratum), _IMAGES_SAMPLED)
        close = [each <= limits[at] for at, each in zip(sample, _distances(points, sample), strict=True)]
        yield strata == stratum, np.array(close)


def _contradicts(is_own: np.ndarray, close: np.ndarray) -> bool:
    return np.count_nonzero((close & ~is_own).any(axis=1)) >= max(_FEWEST_AS_EVIDENCE, len(close) / 4)


def _is_one_image(is_own: np.ndarray, close: np.ndarray) -> bool:
    return np.median((close & is_own).sum(axis=1)) > max(2 * _FEWEST_AS_EVIDENCE, is_own.sum() / 2)
