"""Images that are like no other, by their features' nearest neighbours."""

import numpy as np

from resattn.data.splits.neighbours import nearest_neighbours, unit_vectors

_NEIGHBOURS = 5
_THRESHOLD = 2.5  # robust standard deviations


def outlier_scores(features: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """0 for an ordinary image. Else how far its neighbours are, in robust standard deviations above the median."""
    directions = unit_vectors(features[np.unique(copies, return_index=True)[1]])
    if len(directions) < 2:
        return np.zeros(len(features))
    cosines, _ = nearest_neighbours(directions, min(_NEIGHBOURS, len(directions) - 1))
    distances = np.sqrt(np.maximum(2 - 2 * cosines, 0)).mean(axis=1)
    excess = distances - np.median(distances)
    deviations = excess / max(1.4826 * np.median(np.abs(excess)), 1e-6)
    return np.where(deviations > _THRESHOLD, deviations, 0)[copies]
