"""A grade: one of several ordered classes, from one output that stands for the class's rank."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from resattn.objectives.classification import Classification
from resattn.objectives.criterion import distance
from resattn.objectives.metric import Metric
from resattn.objectives.objective import Assessment
from resattn.objectives.predictor import Tensor


@dataclass(frozen=True)
class Ordinal(Classification):
    name = "grades"
    losses = ("mse", "mae", "smooth-l1")
    metric_names = ("accuracy", "precision", "recall", "f1", "kappa", "confusion")
    options = ("sampling", "loss_weighting", "class_weights", "label_noise")
    quantity, output_name = "value", "value"

    def needs_order(self, metric_or_loss: str) -> bool:
        return metric_or_loss in ("kappa", *self.losses)

    def notes(self) -> list[str]:
        try:
            gaps = np.diff([float(name) for name in self.names])
        except ValueError:
            return []
        if np.allclose(gaps, gaps[:1]):
            return []
        return [
            f"The classes {self.names[0]} to {self.names[-1]} are unevenly spaced, and --loss {self.loss} learns their "
            f"ranks, 0 to {len(gaps)}. To learn the numbers themselves, pack them with --task regression"
        ]

    @property
    def outputs(self) -> int:
        return 1

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(np.float64)

    def activation(self, logits: Tensor, constant: Callable[[str, np.ndarray], Tensor]) -> Tensor:
        import mxnet as mx

        return mx.sym.identity(logits, name=self.output_name)

    def show(self, prediction: np.ndarray, top: int) -> list[tuple[str, float]]:
        return [(self.names[self._decide(prediction[None])[0]], float(prediction[0]))]

    def caption(self, prediction: np.ndarray) -> str:
        return "{} ({:.1f})".format(*self.show(prediction, 1)[0])

    def uncertainty(self, predictions: np.ndarray) -> np.ndarray:
        ranks = predictions[:, 0].clip(0, len(self.names) - 1)
        return np.abs(ranks - np.rint(ranks))

    def for_each_name(self, predictions: np.ndarray) -> np.ndarray:
        """A rank of 1.25 is three quarters of class 1 and a quarter of class 2."""
        ranks = predictions.clip(0, len(self.names) - 1)
        return np.maximum(1 - np.abs(ranks - np.arange(len(self.names))), 0)

    def kept(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.predict(logits)

    def second_pass(self, kept: np.ndarray, labels: np.ndarray) -> list[Metric]:
        return []

    def assess(self, kept: np.ndarray, labels: np.ndarray) -> Assessment:
        return self._assess(labels, self._decide(kept), np.full(len(kept), np.nan), np.abs(kept[:, 0] - labels))

    def doubts(self, held_out: Assessment) -> np.ndarray:
        """Neighbouring grades are confused by people too."""
        return held_out.wrongness > 1

    def _costs(self, logits: Tensor) -> Tensor:
        import mxnet as mx

        return distance(self.loss, logits - mx.nd.arange(len(self.names), ctx=logits.context).reshape((1, -1)))

    def _decide(self, logits: np.ndarray) -> np.ndarray:
        """The nearest class."""
        return np.clip(np.rint(np.nan_to_num(logits[:, 0])), 0, len(self.names) - 1).astype(int)
