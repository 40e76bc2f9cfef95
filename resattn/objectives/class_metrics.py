"""The metrics of one class for each image. They equal scikit-learn's, and none holds classes × classes numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from resattn.objectives.metric import Arrays, Metric

LARGEST_DENSE = 2000  # classes, of which a confusion matrix is still written out in full at each report
FromLogits = Callable[[np.ndarray], np.ndarray]


def metric(name: str, classes: int, decide: FromLogits, probabilities: FromLogits) -> Metric:
    def accuracy(outputs: Arrays, targets: Arrays) -> np.ndarray:
        return targets[0][np.arange(len(targets[0])), decide(outputs[0])]

    def summarize(rows: np.ndarray) -> Any:
        truth, weights, predicted = rows[:, 0].astype(int), rows[:, 1], rows[:, 2].astype(int)
        if name == "kappa":
            return _kappa(truth, predicted, weights)
        if name == "confusion":
            counts = confusion(truth, predicted, weights, classes)
            return counts.toarray() if classes <= LARGEST_DENSE else cells_of(counts)
        return _macro_average(name, truth, predicted, weights)

    others = {
        "accuracy": Metric(name, accuracy),
        "top5": Metric(name, _top5),
        "auc": Metric(name, partial(_rows, probabilities), summarize=_auc),
        "confusion": Metric(name, partial(_rows, decide), None, summarize, ".0f"),
    }
    return others.get(name) or Metric(name, partial(_rows, decide), summarize=summarize)


def confusion(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray, classes: int) -> Any:
    """Sparse, with a row for each true class."""
    from scipy.sparse import csr_matrix

    return csr_matrix((weights, (truth, predicted)), (classes, classes))


def class_scores(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """Each class's own. scikit-learn's function would warn whenever most classes have only an image or two."""
    hits = np.bincount(truth, weights * (truth == predicted), classes)
    return scores_of_counts(hits, np.bincount(predicted, weights, classes), np.bincount(truth, weights, classes))


def scores_of_counts(hits: np.ndarray, predicted: np.ndarray, present: np.ndarray) -> dict[str, np.ndarray]:
    """An undefined score is 0."""
    among = {"precision": predicted, "recall": present, "f1": (predicted + present) / 2}
    return {name: np.divide(hits, total, out=np.zeros(len(hits)), where=total > 0) for name, total in among.items()}


def cells_of(matrix: Any) -> dict[str, Any]:
    """A sparse matrix for JSON: the row, column and value of each cell that is not zero."""
    cells = matrix.tocoo()
    triples = zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True)
    return {"shape": list(matrix.shape), "cells": list(map(list, triples))}


def streamed_auc(labels: np.ndarray, own: np.ndarray, classes: int, probabilities: FromLogits) -> Metric:
    """The AUC as a mean over images, given each image's probability of its `own` class.

    A class's AUC is the fraction of pairs, of one of its images and one other, that it ranks rightly.
    """
    counts = np.bincount(labels, minlength=classes)
    pairs = counts * (len(labels) - counts) * np.count_nonzero(counts)
    worth = np.divide(len(labels), pairs, out=np.zeros(classes), where=pairs > 0)
    ranked, ends = np.sort(labels + 1j * own), np.cumsum(counts)  # complex numbers sort by class, then by probability
    lowest = np.where(counts, ranked[np.minimum(ends - counts, len(labels) - 1)].imag, np.inf)

    def measure(outputs: Arrays, targets: Arrays) -> np.ndarray:
        found = probabilities(outputs[0])
        above = np.tile(counts.astype(float), (len(found), 1))
        images, rivals = np.nonzero(found >= lowest)
        keys = rivals + 1j * found[images, rivals]
        above[images, rivals] = ends[rivals] - (ranked.searchsorted(keys) + ranked.searchsorted(keys, "right")) / 2
        return (above * (targets[0] == 0)) @ worth if pairs.any() else np.full(len(found), np.nan)

    return Metric("auc", measure)


def _top5(outputs: Arrays, targets: Arrays) -> np.ndarray:
    best = np.argsort(outputs[0], axis=1, kind="stable")[:, -5:]
    return np.take_along_axis(targets[0], best, axis=1).sum(axis=1)


def _rows(columns: FromLogits, outputs: Arrays, targets: Arrays) -> np.ndarray:
    """A row of (true class, its weight, columns) for each class that an image belongs to."""
    images, labels = np.nonzero(targets[0])
    return np.column_stack([labels, targets[0][images, labels], columns(outputs[0])[images]])


def _macro_average(name: str, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """Over the classes that occur or are predicted."""
    occurring = np.union1d(truth, predicted)
    return float(class_scores(truth, predicted, weights, occurring[-1] + 1)[name][occurring].mean())


def _kappa(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """Cohen's with quadratic weights, which needs only the first two moments."""
    mean = partial(np.average, weights=weights)
    by_chance = mean((truth - mean(predicted)) ** 2) + mean((predicted - mean(predicted)) ** 2)
    return float(1 - mean((truth - predicted) ** 2) / by_chance) if by_chance > 1e-12 else float("nan")


def _auc(rows: np.ndarray) -> float:
    """One against the rest, averaged over the classes that occur."""
    from sklearn.metrics import roc_auc_score

    truth, weights, probabilities = rows[:, 0].astype(int), rows[:, 1], rows[:, 2:]
    if len(present := np.unique(truth)) < 2:
        return float("nan")
    return float(np.mean([roc_auc_score(truth == k, probabilities[:, k], sample_weight=weights) for k in present]))
