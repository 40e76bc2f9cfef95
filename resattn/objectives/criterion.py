"""What training asks of a kind of target."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import numpy as np

from resattn.objectives.metric import Metric
from resattn.objectives.predictor import Predictor, Tensor

Self = TypeVar("Self", bound="Criterion")


@dataclass(frozen=True)
class Criterion(Predictor):
    """*Labels* are what the records hold, *targets* what the loss takes, and *logits* what the net gives."""

    losses: ClassVar[tuple[str, ...]]  # the first is the default
    metric_names: ClassVar[tuple[str, ...]]  # the first heads the log
    default_metrics: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]] = ()  # the training options that apply to it, and not to every objective
    fewest_names: ClassVar[int] = 1

    focal_alpha: float = 1.0
    focal_gamma: float = 2.0

    @classmethod
    def from_options(cls: type[Self], names: list[str], options: Mapping[str, Any]) -> Self:
        chosen = ("loss", "focal_alpha", "focal_gamma", *cls.options)
        return cls(names, **{each.name: options[each.name] for each in fields(cls) if each.name in chosen})

    def fitted_to(self: Self, labels: np.ndarray) -> Self:
        """With whatever it takes from the training labels."""
        return self

    def for_head_of(self: Self, earlier: "Criterion") -> Self:
        """With whatever an earlier model of this kind took from its labels, since its head is kept."""
        return self

    def needs_order(self, metric_or_loss: str) -> bool:
        """Whether that has a meaning only where the order of the names has one."""
        return False

    def notes(self) -> list[str]:
        """Lines for the head of the log."""
        return []

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """float32, [images, names]."""
        return labels.astype(np.float32)

    def is_known(self, targets: np.ndarray) -> np.ndarray:
        """Which of these targets, or of their labels, are not missing."""
        return np.ones(targets.shape, bool)

    def taught_targets(self, predictions: np.ndarray) -> np.ndarray:
        """The targets that a teacher's predictions for our names stand for."""
        return self.targets(predictions)

    def logits_from(self, other: "Criterion", logits: np.ndarray) -> np.ndarray:
        """Ours for the logits of a model of this kind that was `fitted_to` other labels."""
        return logits

    def mix(self, targets: np.ndarray, lam: float) -> np.ndarray:
        """The targets of a batch that is mixed with its own reverse, whose weight is 1 - lam."""
        return lam * targets + (1 - lam) * targets[::-1]

    def smooth(self, targets: Tensor, smoothing: float) -> Tensor:
        """Label smoothing of independent probabilities. Real numbers have a `smoothing` of 0."""
        return targets + smoothing * (1 - 2 * targets)

    @abstractmethod
    def losses_of(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        """One for each image."""

    def losses_and_gradients(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`losses_of` in NumPy, and the gradient of their sum by the logits. It may overwrite those."""
        import mxnet as mx

        variable = mx.nd.array(logits)
        variable.attach_grad()
        with mx.autograd.record():
            losses = self.losses_of(variable, mx.nd.array(targets))
        losses.backward()
        return losses.asnumpy(), variable.grad.asnumpy()

    @abstractmethod
    def metric(self, name: str) -> Metric: ...


def distance(loss: str, offsets: Tensor) -> Tensor:
    """The losses of a real number."""
    import mxnet as mx

    return {"mse": mx.nd.square, "mae": mx.nd.abs, "smooth-l1": lambda x: mx.nd.smooth_l1(x, scalar=1)}[loss](offsets)


def focal(log_p: Tensor, alpha: float, gamma: float) -> Tensor:
    """Lin et al., arXiv 1708.02002. The floor keeps the gradient finite at p = 1 when gamma is below 1."""
    return -alpha * (1 - log_p.exp()).clip(1e-7, 1) ** gamma * log_p
