"""How alike images are, beyond what their class explains, and how alike unrelated images get by chance.

Pairs from different classes are unrelated, so they set every threshold, and none is fixed in advance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from resattn.data.splits.linkage import mean_by_group
from resattn.data.splits.neighbours import nearest_neighbours, spread, unit_vectors

NEIGHBOURS = 10
_COMPONENTS = 128
_IMAGES_PER_VALUE = 10  # with fewer, the labels would explain the scenes too
_SAMPLED_FOR_AXES, _SAMPLED = 10_000, 256


@dataclass(frozen=True)
class Similarity:
    """Distances are 1 - cosine. As in Lowe's ratio test, each is divided by that to the nearest of another class."""

    points: np.ndarray  # unit vectors
    strata: np.ndarray

    @staticmethod
    def of(vectors: np.ndarray, strata: np.ndarray, values: np.ndarray | None = None) -> "Similarity":
        """What the labels explain is removed: each stratum's mean, and what is linear in any tags or real `values`.

        The rest is half whitened, so that no few directions decide.
        """
        points, classes = unit_vectors(vectors), np.unique(strata, return_inverse=True)[1]
        points -= mean_by_group(points, classes)[classes]
        with threadpool_limits(1, "blas"):  # the same bits with any number of cores
            if values is not None and len(points) >= _IMAGES_PER_VALUE * values.shape[1]:
                values = (values - mean_by_group(values.astype(float), classes)[classes]).astype(points.dtype)
                points -= values @ (np.linalg.pinv(values, 1e-5) @ points)
            sample = spread(points, _SAMPLED_FOR_AXES)
            variances, axes = np.linalg.eigh((sample.T @ sample).astype(np.float64))
            kept = np.flatnonzero(variances > 1e-8 * variances[-1])[-_COMPONENTS:]
            points = points @ (axes[:, kept] / variances[kept] ** 0.25).astype(points.dtype)
        return Similarity(unit_vectors(points), strata)

    def of_groups(self, groups: np.ndarray) -> "Similarity":
        strata = np.full(groups.max() + 1, self.strata.max())
        np.minimum.at(strata, groups, self.strata)
        return Similarity(unit_vectors(mean_by_group(self.points, groups)), strata)

    @cached_property
    def chance(self) -> float:
        """The usual cosine with the nearest point of another class."""
        # The largest class may have too few others to find a look-alike among them.
        sample = spread(np.flatnonzero(self.strata != np.bincount(self.strata).argmax()), _SAMPLED)
        return float(np.median([self._nearest_other(at, self.points @ self.points[at]) for at in sample]))

    @property
    def dimensions(self) -> float:
        """How many directions the points really use: the participation ratio of their covariance."""
        sample = spread(self.points, _SAMPLED_FOR_AXES)
        return float(len(sample) ** 2 / max(np.square(sample.T @ sample).sum(), 1))

    @cached_property
    def ratios(self) -> np.ndarray:
        """For each point, the distance to its nearest neighbour."""
        cosines, neighbours = nearest_neighbours(self.points, NEIGHBOURS, floor=self.chance)
        others = np.where(self.strata[neighbours] != self.strata[:, None], cosines, -1)
        return _ratio(cosines[:, 0], others.max(axis=1, initial=self.chance))

    def ratios_to_first(self, count: int) -> np.ndarray:
        """For a sample of the later points, the distance to the nearest of the first `count`."""
        found = []
        for at in spread(np.arange(count, len(self.points)), _SAMPLED):
            cosines = self.points @ self.points[at]
            found.append(_ratio(cosines[:count].max(), max(self._nearest_other(at, cosines), self.chance)))
        return np.array(found)

    def _nearest_other(self, at: int, cosines: np.ndarray) -> float:
        return float(cosines.max(where=self.strata != self.strata[at], initial=-1))


def _ratio(nearest: np.ndarray, unrelated: np.ndarray | float) -> np.ndarray:
    return (1 - nearest + 1e-6) / (1 - unrelated + 1e-6)
