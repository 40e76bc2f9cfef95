"""One class for each image, from a logit for each class.

An image's targets are a distribution over the classes: 1 on its label or, once mixed, λ on its own and 1 − λ on its
partner's. Every loss and metric is weighted by that distribution.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from resattn.data.targets.classes import ClassForm
from resattn.objectives import class_metrics
from resattn.objectives.criterion import focal
from resattn.objectives.metric import Metric
from resattn.objectives.objective import Assessment, Baseline, Finding, Objective, as_rows
from resattn.objectives.predictor import Tensor

_IMBALANCE = 3  # the largest class has at least so many times a rare one's images
_RARE_CLASSES_SHOWN = 5
_FEWEST_FOR_TOP5 = 20  # classes; of fewer, five blind guesses are right more than a quarter of the time


@dataclass(frozen=True)
class Classification(Objective):
    name, form = "classes", ClassForm()
    losses: ClassVar[tuple[str, ...]] = ("cross-entropy", "focal", "kappa")
    metric_names: ClassVar[tuple[str, ...]] = tuple("accuracy top5 precision recall f1 auc kappa confusion".split())
    default_metrics = ("accuracy",)
    options: ClassVar[tuple[str, ...]] = (
        "epsilon",
        "sampling",
        "loss_weighting",
        "class_weights",
        "temperature",
        "label_noise",
    )
    fewest_names = 2
    item, quantity, output_name = "class", "probability", "probabilities"
    picture = "confusion"
    has_uncertainty = True

    def needs_order(self, metric_or_loss: str) -> bool:
        return metric_or_loss == "kappa"

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return (labels[:, None] == np.arange(len(self.names))).astype(np.float32)

    def taught_targets(self, predictions: np.ndarray) -> np.ndarray:
        predictions = predictions + 1e-12  # the teacher may know more classes, and be sure of one of those
        return (predictions / predictions.sum(axis=1, keepdims=True)).astype(np.float32)

    def renumber(self, labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return numbers[labels]

    def unmatched(self, labels: np.ndarray, names: Sequence[str]) -> str | None:
        strangers = sorted({names[label] for label in np.unique(labels)} - set(self.names))
        return f"the model was not trained on its class {strangers[0]!r}" if strangers else None

    def smooth(self, targets: Tensor, smoothing: float) -> Tensor:
        others = targets.sum(axis=1, keepdims=True) - targets
        return (1 - smoothing) * targets + smoothing / (len(self.names) - 1) * others

    def losses_of(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        import mxnet as mx

        if self.loss == "kappa":
            return _soft_kappa(logits, targets)
        if smoothing:
            with mx.autograd.pause():
                targets = self.smooth(targets, smoothing)
        return (targets * self._costs(logits)).sum(axis=1)

    def losses_and_gradients(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.loss != "cross-entropy":
            return super().losses_and_gradients(logits, targets)
        # With many classes, MXNet's softmax would take a third of a linear probe's time.
        logits -= logits.max(axis=1, keepdims=True)
        expected_logits, weights = np.einsum("ij,ij->i", targets, logits), targets.sum(axis=1)
        powers = np.exp(np.maximum(logits, -60, out=logits), out=logits)  # denormal numbers would slow the products
        totals = powers.sum(axis=1)
        powers *= (weights / totals)[:, None]
        return weights * np.log(totals) - expected_logits, np.subtract(powers, targets, out=powers)

    def metric(self, name: str) -> Metric:
        return class_metrics.metric(name, len(self.names), self._decide, self.predict)

    def predict(self, logits: np.ndarray) -> np.ndarray:
        powers = np.exp((logits.astype(np.float64) - logits.max(axis=1, keepdims=True)) / self.temperature)
        return powers / powers.sum(axis=1, keepdims=True)

    def activation(self, logits: Tensor, constant: Callable[[str, np.ndarray], Tensor]) -> Tensor:
        return (logits / self.temperature).softmax(name=self.output_name)

    def show(self, prediction: np.ndarray, top: int) -> list[tuple[str, float]]:
        return [(self.names[k], float(prediction[k])) for k in np.argsort(-prediction, kind="stable")[:top]]

    def uncertainty(self, predictions: np.ndarray) -> np.ndarray:
        return 1 - predictions.max(axis=1)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return top_two_gap(logits) if self.outputs > 1 else super().margins(logits)

    def evaluated_metrics(self) -> list[str]:
        return [name for name in super().evaluated_metrics() if name != "auc"]

    def is_telling(self, metric: str) -> bool:
        return metric != "top5" or len(self.names) >= _FEWEST_FOR_TOP5

    def kept(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The predicted class, its probability, and the true class's."""
        probabilities = self.predict(logits)
        return np.column_stack([self._decide(logits), probabilities.max(axis=1), probabilities[targets > 0]])

    def second_pass(self, kept: np.ndarray, labels: np.ndarray) -> list[Metric]:
        return [class_metrics.streamed_auc(labels, kept[:, 2], len(self.names), self.predict)]

    def assess(self, kept: np.ndarray, labels: np.ndarray) -> Assessment:
        return self._assess(labels, kept[:, 0].astype(int), confidence=kept[:, 1], severity=kept[:, 1])

    def baseline(self, labels: np.ndarray) -> Baseline:
        counts = np.bincount(labels)
        return Baseline(self.names[counts.argmax()], float(counts.max() / len(labels)))

    def rare_classes(self, labels: np.ndarray) -> np.ndarray:
        counts = np.bincount(labels)
        order = np.argsort(counts, kind="stable")
        return order[(counts[order] > 0) & (counts[order] * _IMBALANCE <= counts.max())]

    def imbalance_note(self, kept: np.ndarray, labels: np.ndarray) -> str:
        if not len(rare := self.rare_classes(labels)):
            return ""
        rows = self.assess(kept, labels).table
        recalls = [
            f"{row['class']} {row['recall']:.2f} ({round(row['recall'] * row['images'])} of {row['images']})"
            for row in (rows[each] for each in rare[:_RARE_CLASSES_SHOWN])
        ]
        more = f", and {len(rare) - len(recalls)} more" if len(rare) > len(recalls) else ""
        baseline = "Always answering {} scores accuracy {:.4f}".format(*self.baseline(labels))
        return f"{baseline}. Recall of the rare classes: {', '.join(recalls)}{more}."

    def calibration(self, logits: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return {"temperature": self._best_temperature(logits, targets)} if "temperature" in self.options else {}

    def _costs(self, logits: Tensor) -> Tensor:
        """For every image and class, the loss if that class were the true one."""
        log_p = logits.log_softmax()
        return focal(log_p, self.focal_alpha, self.focal_gamma) if self.loss == "focal" else -log_p

    def _decide(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)

    def _assess(
        self, truth: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, severity: np.ndarray
    ) -> Assessment:
        from resattn.plots.score_plots import draw_confusion

        classes, weights = len(self.names), np.ones(len(truth), int)
        columns = class_metrics.class_scores(truth, predicted, weights, classes)
        columns["images"] = np.bincount(truth, minlength=classes)
        counts = class_metrics.confusion(truth, predicted, weights, classes)

        def findings(at: int) -> list[Finding]:
            chance = "" if np.isnan(confidence[at]) else f"{confidence[at]:.0%}"
            answer = Finding("predicted", self.names[predicted[at]], True, chance)
            return [Finding("true", self.names[truth[at]]), answer]

        return Assessment(
            table=as_rows({"class": self.names} | {name: column.tolist() for name, column in columns.items()}),
            truth=[self.names[label] for label in truth],
            prediction=[self.names[label] for label in predicted],
            confidence=confidence,
            wrongness=severity * (truth != predicted),
            pictures={self.picture: partial(draw_confusion, counts, self.names)},
            findings=findings,
            claims=None if np.isnan(confidence).any() else (confidence, predicted == truth),
            matrices={"confusion": counts},
        )


def top_two_gap(logits: np.ndarray) -> np.ndarray:
    second, first = np.partition(logits, -2, axis=1)[:, -2:].T
    return first - second


def _soft_kappa(logits: Tensor, targets: Tensor) -> Tensor:
    """One minus the batch's quadratic kappa, with probabilities for counts, as each image's part in it."""
    import mxnet as mx

    ranks = mx.nd.arange(targets.shape[1], ctx=targets.context)
    distances = mx.nd.dot(targets, (ranks.reshape((-1, 1)) - ranks.reshape((1, -1))).square())
    probabilities = logits.softmax()
    by_chance = (distances.mean(axis=0) * probabilities.mean(axis=0)).sum()
    return (distances * probabilities).sum(axis=1) / (by_chance + 1e-7)
