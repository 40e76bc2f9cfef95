"""What evaluating, calibrating and auditing ask of a kind of target."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from resattn.objectives.criterion import Criterion
from resattn.objectives.metric import Metric


class Baseline(NamedTuple):
    """The best that the first metric gets without a look at the images."""

    answer: str  # as in "always answering daisy"
    value: float


class Finding(NamedTuple):
    """A line under the picture of a mistake."""

    label: str
    text: str
    is_wrong: bool = False
    remark: str = ""


@dataclass(frozen=True)
class Assessment:
    """What `evaluate` shows beside the metrics. The arrays have an entry for each image."""

    table: list[dict[str, Any]]  # a row for each class, tag or quantity
    truth: Sequence[str]
    prediction: Sequence[str]
    confidence: np.ndarray  # NaN where the outputs give no probability
    wrongness: np.ndarray  # 0 where the prediction is right, and highest for the worst mistake
    pictures: dict[str, Callable[[Path], None]]  # by the file's stem
    findings: Callable[[int], list[Finding]]  # what is wrong with the image at a position
    claims: tuple[np.ndarray, np.ndarray] | None = None  # probabilities, and whether each came true
    matrices: dict[str, Any] = field(default_factory=dict)  # SciPy's sparse ones, for `--json`


@dataclass(frozen=True)
class Objective(Criterion):
    """A whole kind of target. Each one subclasses this, and so also implements `Criterion` and `Predictor`."""

    picture: ClassVar[str]  # the file stem of the picture that `evaluate` draws
    calibrates_each_name: ClassVar[bool] = False  # then a rare one needs the predictions of all images

    def renumber(self, labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Another set's labels as ours. `numbers` has our number for each of its names, or -1."""
        ours = np.zeros((len(labels), len(self.names)), labels.dtype)
        ours[:, numbers[numbers >= 0]] = labels[:, numbers >= 0]
        return ours

    def unmatched(self, labels: np.ndarray, names: Sequence[str]) -> str | None:
        """Why another set cannot be scored, if it cannot."""
        lacking = [name for name in self.names if name not in names]
        return f"it lacks the model's {self.item} {lacking[0]!r}" if lacking else None

    def evaluated_metrics(self) -> list[str]:
        """Those of `evaluate`'s pass over the images."""
        return [name for name in self.metric_names if self.metric(name).higher_is_better is not None]

    def is_telling(self, metric: str) -> bool:
        """Whether a person should be shown it. JSON has every metric."""
        return True

    def kept(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The row that `assess` needs of each image."""
        return self.predict(logits)

    def second_pass(self, kept: np.ndarray, labels: np.ndarray) -> list[Metric]:
        """Metrics that would hold every logit in memory, unless they see what all images kept first."""
        return []

    @abstractmethod
    def assess(self, kept: np.ndarray, labels: np.ndarray) -> Assessment: ...

    @abstractmethod
    def baseline(self, labels: np.ndarray) -> Baseline: ...

    def rare_classes(self, labels: np.ndarray) -> np.ndarray:
        """The labels that the first metric all but ignores, the rarest first."""
        return np.zeros(0, int)

    def imbalance_note(self, kept: np.ndarray, labels: np.ndarray) -> str:
        """What the first metric hides, if some classes are rare."""
        return ""

    def doubts(self, held_out: Assessment) -> np.ndarray:
        """Which labels these predictions, by a model that never saw the images, call into question."""
        return held_out.wrongness > 0

    def calibration(self, logits: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """The options that calibrate `predict`, from held-out logits."""
        return {}

    def _best_temperature(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """Guo et al., arXiv 1706.04599. As in Platt's scaling, a few flawless predictions do not make it certain."""
        import mxnet as mx
        from scipy.optimize import minimize_scalar

        likelihood, given = replace(self, loss="cross-entropy"), (mx.nd.array(logits), mx.nd.array(targets))

        def loss(log: float) -> float:
            return (
                likelihood.losses_of(given[0] / float(np.exp(log)), given[1], 1 / (len(logits) + 2)).mean().asscalar()
            )

        return float(f"{np.exp(minimize_scalar(loss, bounds=(-4, 4), options={'xatol': 1e-3}).x):.3g}")


def as_rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def side_by_side(outputs: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> np.ndarray:
    """A row of logits and targets for each image, which `np.hsplit(rows, 2)` parts again."""
    return np.hstack([outputs[0], targets[0]])
