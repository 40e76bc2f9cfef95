"""A classifier's metrics by name. Those that are no mean over images are scikit-learn's."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.loop.task import Arrays, Metric


def predicted_classes(scores: np.ndarray, classes: int) -> np.ndarray:
    """The highest score or, for one output, the nearest class."""
    if scores.shape[1] == 1:
        return np.clip(np.rint(np.nan_to_num(scores[:, 0])), 0, classes - 1).astype(int)
    return scores.argmax(axis=1)


def softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores.astype(np.float64) - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def make_metrics(names: Sequence[str], classes: int) -> list[Metric]:
    table = {
        "accuracy": Metric("accuracy", _accuracy),
        "top5": Metric("top5", _top5),
        "auc": Metric("auc", _probability_rows, summarize=_auc),
    }
    from_decisions = partial(_from_decisions, classes)
    return [table.get(name) or Metric(name, _decision_rows, summarize=partial(from_decisions, name)) for name in names]


def _accuracy(outputs: Arrays, targets: Arrays) -> np.ndarray:
    (scores,), (mass,) = outputs, targets
    return mass[np.arange(len(mass)), predicted_classes(scores, mass.shape[1])]


def _top5(outputs: Arrays, targets: Arrays) -> np.ndarray:
    (scores,), (mass,) = outputs, targets
    return np.take_along_axis(mass, np.argsort(scores, axis=1, kind="stable")[:, -5:], axis=1).sum(axis=1)


def _rows(mass: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A row of (true class, its mass, columns) for each class that an image belongs to."""
    images, labels = np.nonzero(mass)
    return np.column_stack([labels, mass[images, labels], columns[images]])


def _decision_rows(outputs: Arrays, targets: Arrays) -> np.ndarray:
    return _rows(targets[0], predicted_classes(outputs[0], targets[0].shape[1]))


def _probability_rows(outputs: Arrays, targets: Arrays) -> np.ndarray:
    return _rows(targets[0], softmax(outputs[0]))


def _from_decisions(classes: int, name: str, rows: np.ndarray) -> Any:
    from sklearn import metrics

    truth, weights, predicted = rows[:, 0].astype(int), rows[:, 1], rows[:, 2].astype(int)
    macro = {"average": "macro", "zero_division": 0}
    function, options = {
        "precision": (metrics.precision_score, macro),
        "recall": (metrics.recall_score, macro),
        "f1": (metrics.f1_score, macro),
        "kappa": (metrics.cohen_kappa_score, {"weights": "quadratic", "labels": range(classes)}),
        "confusion": (metrics.confusion_matrix, {"labels": range(classes)}),
    }[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an undefined value is NaN, and says so itself
        return function(truth, predicted, sample_weight=weights, **options)  # type: ignore[arg-type]


def _auc(rows: np.ndarray) -> float:
    """One against the rest, averaged over the classes that occur."""
    from sklearn.metrics import roc_auc_score

    truth, weights, probabilities = rows[:, 0].astype(int), rows[:, 1], rows[:, 2:]
    if len(present := np.unique(truth)) < 2:
        return float("nan")
    return float(np.mean([roc_auc_score(truth == k, probabilities[:, k], sample_weight=weights) for k in present]))
