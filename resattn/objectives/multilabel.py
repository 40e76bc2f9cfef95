"""Multi-label classification: a logit and a sigmoid for each tag."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from resattn.data.targets.tags import UNKNOWN_TAG, TagForm
from resattn.objectives.class_metrics import scores_of_counts
from resattn.objectives.criterion import focal
from resattn.objectives.metric import Metric
from resattn.objectives.objective import Assessment, Baseline, Finding, Objective, as_rows, side_by_side
from resattn.objectives.predictor import Tensor

_FEWEST_FOR_A_THRESHOLD = 10


@dataclass(frozen=True)
class Multilabel(Objective):
    """A target from 0 to 1 is the tag's probability. A negative one is unknown, wholly or in part: see `mix`."""

    name, form = "tags", TagForm()
    losses = ("cross-entropy", "focal")
    metric_names = ("map", "f1", "precision", "recall", "tag_ap", "tag_f1")
    default_metrics = ("map", "f1")
    options = ("epsilon", "temperature", "thresholds")
    item, quantity, output_name = "tag", "probability", "probabilities"
    picture = "precision-recall"
    has_uncertainty = calibrates_each_name = True

    thresholds: Sequence[float] = ()  # a tag is predicted above its own threshold, by default 0.5

    @property
    def _thresholds(self) -> np.ndarray:
        return np.array(self.thresholds or [0.5])

    def is_known(self, targets: np.ndarray) -> np.ndarray:
        return targets != UNKNOWN_TAG

    def mix(self, targets: np.ndarray, lam: float) -> np.ndarray:
        """Where only one of the two images is labelled, its label counts with that image's weight.

        The target is then UNKNOWN_TAG plus half that weight if the tag is present, and minus half if it is absent.
        """
        known = self.is_known(targets)
        signs = np.where(known, 2 * targets - 1, 0)
        partly_known = UNKNOWN_TAG + super().mix(signs, lam) / 2
        return np.where(known & known[::-1], super().mix(targets, lam), partly_known)

    def losses_of(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """The mean over the tags, to which an unknown tag adds 0."""
        import mxnet as mx

        positive, weight = _positive_and_weight(targets)
        positive = positive + smoothing * (weight - 2 * positive)
        log_p, log_not_p = (-mx.nd.Activation(sign * logits, "softrelu") for sign in (-1, 1))
        cost = (
            partial(focal, alpha=self.focal_alpha, gamma=self.focal_gamma) if self.loss == "focal" else mx.nd.negative
        )
        return (positive * cost(log_p) + (weight - positive) * cost(log_not_p)).mean(axis=1)

    def metric(self, name: str) -> Metric:
        is_mean = not name.startswith("tag_")
        kind = "ap" if name == "map" else name.removeprefix("tag_")

        def summarize(rows: np.ndarray) -> Any:
            logits, targets = np.hsplit(rows, 2)
            scores = _scores(kind, self.predict(logits), targets, self._thresholds)
            if not is_mean:
                return scores
            has_images = _positive_and_weight(targets)[0].any(axis=0)
            return scores[has_images].mean() if has_images.any() else 0.0

        return Metric(name, side_by_side, is_mean or None, summarize)

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64) / self.temperature))

    def activation(self, logits: Tensor, constant: Callable[[str, np.ndarray], Tensor]) -> Tensor:
        return (logits / self.temperature).sigmoid(name=self.output_name)

    def show(self, prediction: np.ndarray, top: int) -> list[tuple[str, float]]:
        """Every predicted tag, and the likeliest others up to `top`."""
        predicted = prediction > self._thresholds
        likeliest = np.lexsort([-prediction, ~predicted])[: max(top, predicted.sum())]
        return [(self.names[k], float(prediction[k])) for k in likeliest]

    def uncertainty(self, predictions: np.ndarray) -> np.ndarray:
        return -np.abs(predictions - self._thresholds).min(axis=1)

    def assess(self, kept: np.ndarray, labels: np.ndarray) -> Assessment:
        from resattn.plots.score_plots import draw_precision_recall

        known, present, predicted = labels != UNKNOWN_TAG, labels > 0, kept > self._thresholds
        columns = {
            name: _scores(name, kept, labels, self._thresholds).tolist() for name in ("ap", "precision", "recall", "f1")
        }
        columns = {"tag": self.names, **columns, "images": present.sum(axis=0).tolist()}
        truth, prediction = (
            ["|".join(self.names[k] for k in np.flatnonzero(row)) for row in rows] for rows in (present, predicted)
        )
        is_wrong = known & (predicted != present)

        def findings(at: int) -> list[Finding]:
            tags = ", ".join(self.names[k] for k in np.flatnonzero(present[at]))
            errors = [
                Finding("missed" if present[at, k] else "added", self.names[k], True, f"{kept[at, k]:.0%}")
                for k in sorted(np.flatnonzero(is_wrong[at]), key=lambda k: -abs(kept[at, k] - labels[at, k]))
            ]
            return [Finding("true", tags, remark="" if tags else "no tags"), *errors]

        return Assessment(
            table=as_rows(columns),
            truth=truth,
            prediction=prediction,
            confidence=np.maximum(kept, 1 - kept).min(axis=1),
            wrongness=(np.abs(kept - labels) * is_wrong).sum(axis=1),
            pictures={self.picture: partial(draw_precision_recall, labels, kept, self.names)},
            findings=findings,
            claims=(kept[known], present[known]),
        )

    def baseline(self, labels: np.ndarray) -> Baseline:
        metric, logits = self.metric(self.metric_names[0]), np.zeros(labels.shape)
        assert metric.summarize
        value = metric.summarize(metric.measure((logits,), (self.targets(labels),)))
        return Baseline("the same tags", float(value))

    def calibration(self, logits: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        calibrated = replace(self, temperature=self._best_temperature(logits, targets))
        thresholds = tuple(map(_best_threshold, calibrated.predict(logits).T, targets.T))
        return {"temperature": calibrated.temperature, "thresholds": thresholds}


def _positive_and_weight(targets: Tensor) -> tuple[Tensor, Tensor]:
    """The weight of "present" in each target, and of "present" and "absent" together. For NumPy and MXNet alike."""
    known = targets >= 0
    signed = (targets < 0) * 2 * (targets - UNKNOWN_TAG)
    yes, no = signed.clip(0, 1), (-signed).clip(0, 1)
    return known * targets + yes, known + yes + no


def _best_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Of the thresholds with about the best F1, the nearest to 0.5. A rare tag has too few images to choose one."""
    if min(np.sum(truth == 0), np.sum(truth == 1)) < _FEWEST_FOR_A_THRESHOLD:
        return 0.5
    thresholds = np.arange(1, 100) / 100
    scores = _scores("f1", probabilities[:, None], truth[:, None], thresholds)
    return float(min(thresholds[scores >= scores.max() - 1e-3], key=lambda threshold: abs(threshold - 0.5)))


def _scores(name: str, probabilities: np.ndarray, targets: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Each tag's score over the images for which it is known. An undefined score is 0, as in scikit-learn."""
    positive, weight = _positive_and_weight(targets)
    if name == "ap":
        return np.array(list(map(_average_precision, probabilities.T, positive.T, (weight - positive).T)))
    above = probabilities > thresholds
    hits, predicted, present = (part.sum(axis=0, dtype=float) for part in (positive * above, weight * above, positive))
    return scores_of_counts(hits, predicted, present)[name]


def _average_precision(probabilities: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> float:
    from sklearn.metrics import average_precision_score

    if not positive.any():
        return 0.0
    weights = np.concatenate([positive, negative])
    truth, used = np.arange(len(weights)) < len(positive), weights > 0
    return float(average_precision_score(truth[used], np.tile(probabilities, 2)[used], sample_weight=weights[used]))
