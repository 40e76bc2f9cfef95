"""Regression. Targets are standardised for training; metrics and predictions are in their own units."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from resattn.data.targets.quantities import NumberForm
from resattn.objectives.criterion import Criterion, distance
from resattn.objectives.metric import Metric
from resattn.objectives.objective import Assessment, Baseline, Finding, Objective, as_rows, side_by_side
from resattn.objectives.predictor import Tensor


@dataclass(frozen=True)
class Regression(Objective):
    name, form = "numbers", NumberForm()
    losses = ("mse", "mae", "smooth-l1")
    metric_names = default_metrics = ("mae", "rmse", "r2")
    item, quantity, output_name = "target", "value", "values"
    picture = "scatter"
    is_ranked = False

    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)

    def fitted_to(self, labels: np.ndarray) -> "Regression":
        mean, std = labels.mean(axis=0, dtype=float), labels.std(axis=0, dtype=float)
        return replace(self, mean=mean.tolist(), std=np.where(np.ptp(labels, axis=0), std, 1).tolist())

    def for_head_of(self, earlier: Criterion) -> "Regression":
        assert isinstance(earlier, Regression)
        return replace(self, mean=earlier.mean, std=earlier.std)

    def notes(self) -> list[str]:
        scales = zip(self.names[:5], self.mean, self.std, strict=False)
        return ["The loss is in deviations of the targets: " + ", ".join(f"{n} {m:g} ± {s:g}" for n, m, s in scales)]

    @property
    def unit(self) -> np.ndarray:
        return np.array(self.std)

    @property
    def offset(self) -> np.ndarray:
        return np.array(self.mean)

    def logits_from(self, other: Criterion, logits: np.ndarray) -> np.ndarray:
        return self.targets(other.predict(logits))

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.offset) / self.unit).astype(np.float32)

    def losses_of(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return distance(self.loss, logits - targets).mean(axis=1)

    def metric(self, name: str) -> Metric:
        def summarize(rows: np.ndarray) -> float:
            return float(_scores(name, *map(self.predict, np.hsplit(rows, 2))).mean())

        is_tiny = name != "r2" and max(self.std, default=1) < 0.01
        return Metric(name, side_by_side, name == "r2", summarize, ".6e" if is_tiny else ".6f")

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits * self.unit + self.offset

    def activation(self, logits: Tensor, constant: Callable[[str, np.ndarray], Tensor]) -> Tensor:
        import mxnet as mx

        scaled = mx.sym.broadcast_mul(logits, constant("target_std", self.unit[None]))
        return mx.sym.broadcast_add(scaled, constant("target_mean", self.offset[None]), name=self.output_name)

    def show(self, prediction: np.ndarray, top: int) -> list[tuple[str, float]]:
        return list(zip(self.names, prediction.tolist(), strict=True))

    def caption(self, prediction: np.ndarray) -> str:
        return f"{self.names[0]} {prediction[0]:.3g}"

    def assess(self, kept: np.ndarray, labels: np.ndarray) -> Assessment:
        from resattn.plots.score_plots import draw_predicted_vs_true

        columns = {"target": self.names, **{name: _scores(name, kept, labels).tolist() for name in self.metric_names}}
        style = ".9g" if np.any(np.abs(self.mean) > 1000 * self.unit) else ".6g"  # six digits would hide the spread
        truth, prediction = (
            ["|".join(format(value, style) for value in row) for row in rows] for rows in (labels, kept)
        )
        errors = np.abs(kept - labels) / self.unit
        decimals = np.maximum(2 - np.floor(np.log10(self.unit)), 0).astype(int)  # three digits of each target's spread

        def findings(at: int) -> list[Finding]:
            lines = []
            for k in np.argsort(-errors[at], kind="stable"):
                true, answer = (f"{values[at, k]:.{decimals[k]}f}" for values in (labels, kept))
                lines.append(Finding(self.names[k], f"predicted {answer}", True, f"true {true}"))
            return lines

        return Assessment(
            table=as_rows(columns),
            truth=truth,
            prediction=prediction,
            confidence=np.full(len(kept), np.nan),
            wrongness=errors.mean(axis=1),
            pictures={self.picture: partial(draw_predicted_vs_true, labels, kept, self.names)},
            findings=findings,
        )

    def baseline(self, labels: np.ndarray) -> Baseline:
        return Baseline("the median", float(_scores("mae", np.median(labels, axis=0), labels).mean()))

    def doubts(self, held_out: Assessment) -> np.ndarray:
        """Errors of over three deviations, had they been normal."""
        return held_out.wrongness > 4.5 * np.median(held_out.wrongness)


def _scores(name: str, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each target's own."""
    if name == "mae":
        return np.abs(predicted - truth).mean(axis=0)
    squared, variance = np.square(predicted - truth).mean(axis=0), truth.var(axis=0, dtype=float)
    if name == "rmse":
        return np.sqrt(squared)
    # Of a constant target, scikit-learn's R² is 1 if it is hit exactly, and else 0.
    return 1 - np.divide(squared, variance, out=np.sign(squared), where=np.ptp(truth, axis=0) > 0)
