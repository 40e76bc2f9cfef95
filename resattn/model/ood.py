"""Out-of-distribution detection: which images are `unknown`, that is, unlike those that a model was trained on.

The score is the Mahalanobis distance from an image's L2-normalised features to the nearest class mean (Lee et al.,
arXiv 1807.03888). A classifier's score also rises as its two best logits come closer, which finds near misses.
"""

import math
from dataclasses import dataclass

import numpy as np

from resattn.data.splits.neighbours import SMALLEST_NORM, unit_vectors
from resattn.objectives.classification import top_two_gap

# Both were chosen on TrashNet and CIFAR-100, which the benchmark does not use.
_RANK = 32  # of the covariance
_MARGIN_WEIGHT = 0.5  # beside the distance, when both are standardised
_STANDARD_ERRORS = 3  # between the rate that a threshold aims at, and twice the rate that was asked for
_ROWS_AT_A_TIME = 1024


@dataclass(frozen=True)
class ClassStatistics:
    """The covariance within the classes is a multiple of the identity plus a part of low rank."""

    means: np.ndarray  # [classes, features]
    axes: np.ndarray  # [features, rank]; a squared distance is |d|² - |d @ axes|²

    @staticmethod
    def of(features: np.ndarray, classes: np.ndarray) -> "ClassStatistics":
        from sklearn.utils.extmath import randomized_svd
        from threadpoolctl import threadpool_limits

        points = unit_vectors(features)
        _, members, counts = np.unique(classes, return_inverse=True, return_counts=True)
        means = np.zeros((len(counts), points.shape[1]), np.float32)
        np.add.at(means, members, points)
        means /= counts[:, None]
        points -= means[members]
        with threadpool_limits(1, "blas"):  # the same bits with any number of cores
            _, singular_values, directions = randomized_svd(points, min(_RANK, *points.shape), random_state=0)
        variances = singular_values**2 / len(points)
        shrinkage = max(points.var(axis=0).mean(), SMALLEST_NORM)
        axes = directions.T * np.sqrt(variances / (variances + shrinkage))
        return ClassStatistics(means, np.ascontiguousarray(axes, np.float32))

    def linear_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """A point's squared distance to each mean is |x|² - |x @ axes|² + x @ weights + biases."""
        pulled = self.means - self.means @ self.axes @ self.axes.T
        return -2 * pulled.T, (pulled * self.means).sum(axis=1)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Squared, to the nearest mean."""
        weights, biases = self.linear_terms()
        parts = []
        for start in range(0, len(features), _ROWS_AT_A_TIME):
            points = unit_vectors(features[start : start + _ROWS_AT_A_TIME])
            squares = np.square(points).sum(axis=1) - np.square(points @ self.axes).sum(axis=1)
            parts.append(squares + (points @ weights + biases).min(axis=1))
        return np.concatenate(parts)


@dataclass(frozen=True)
class Detector:
    statistics: ClassStatistics
    margin_weight: float
    threshold: float
    fraction: float  # of new images like the training images, it flags about so many
    images: int  # held-out or out-of-fold ones, which set the threshold

    @staticmethod
    def of(
        statistics: ClassStatistics, distances: np.ndarray, margins: np.ndarray, fraction: float, groups: int
    ) -> "Detector":
        """`distances` and `margins` are of images that neither the net nor the statistics behind them have seen.

        Few `groups` of related images make the threshold uncertain. It then errs high, so that it seldom flags more
        than twice `fraction`.
        """
        twice = min(2 * fraction, 1)
        cautious = np.clip(twice - _STANDARD_ERRORS * math.sqrt(twice * (1 - twice) / groups), 0, fraction)
        weight = float(_MARGIN_WEIGHT * distances.std() / margins.std()) if np.ptp(margins) else 0.0
        # A new image exceeds the k-th highest of n scores with probability k / (n + 1), which is Weibull's rule.
        threshold = np.quantile(distances - weight * margins, 1 - cautious, method="weibull")
        return Detector(statistics, weight, float(threshold), fraction, len(distances))

    def scores(self, logits: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Above 0 for an unknown image."""
        scores = self.statistics.distances(features) - self.threshold
        return scores - self.margin_weight * top_two_gap(logits) if self.margin_weight else scores

    def __str__(self) -> str:
        return f"flags about {100 * self.fraction:g}% of images like the {self.images} that set it"


def fewest_held_out(fraction: float) -> int:
    """With fewer images, even the highest of their scores would flag more than `fraction` of new ones."""
    return max(math.ceil(1 / fraction - 1e-9) - 1, 2)
