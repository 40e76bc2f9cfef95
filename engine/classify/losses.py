"""The losses by name. Most are a cost for each class, summed by the targets' mass."""

from collections.abc import Callable
from dataclasses import dataclass

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from data.handover import from_numpy
from engine.cluster.interface import Cluster
from engine.config.classifier import Config
from engine.loop.task import Progress, Tensors


def _cross_entropy(outputs: NDArray, classes: int, config: Config) -> NDArray:
    return -outputs.log_softmax()


def _focal(outputs: NDArray, classes: int, config: Config) -> NDArray:
    log_p = outputs.log_softmax()
    # The floor keeps the gradient finite at p = 1 when gamma is below 1.
    return -config.focal_alpha * (1 - log_p.exp()).clip(1e-7, 1) ** config.focal_gamma * log_p


def _offsets(outputs: NDArray, classes: int) -> NDArray:
    return outputs - mx.nd.arange(classes, ctx=outputs.context).reshape((1, -1))


# Each gives, for every sample and class, the loss if that class were the true one.
COSTS: dict[str, Callable[[NDArray, int, Config], NDArray]] = {
    "cross-entropy": _cross_entropy,
    "focal": _focal,
    "mse": lambda outputs, classes, _: _offsets(outputs, classes).square(),
    "mae": lambda outputs, classes, _: _offsets(outputs, classes).abs(),
    "smooth-l1": lambda outputs, classes, _: mx.nd.smooth_l1(_offsets(outputs, classes), scalar=1),
}


def soft_kappa(outputs: NDArray, mass: NDArray) -> NDArray:
    """One minus the batch's quadratic kappa, with probabilities for counts, as each sample's part in it."""
    ranks = mx.nd.arange(mass.shape[1], ctx=mass.context)
    distances = mx.nd.dot(mass, (ranks.reshape((-1, 1)) - ranks.reshape((1, -1))).square())
    probabilities = outputs.softmax()
    by_chance = (distances.mean(axis=0) * probabilities.mean(axis=0)).sum()
    return (distances * probabilities).sum(axis=1) / (by_chance + 1e-7)


@dataclass(frozen=True)
class ClassLoss:
    """With `weights`, by epoch, the loss is divided by the summed weights of all workers' batches."""

    config: Config
    cluster: Cluster
    smoothing: float = 0.0
    weights: Callable[[int], np.ndarray] | None = None

    def __call__(self, outputs: Tensors, targets: Tensors, progress: Progress) -> NDArray:
        (scores,), (mass,) = outputs, targets
        if self.config.loss == "kappa":
            return soft_kappa(scores, mass)
        classes = mass.shape[1]
        with mx.autograd.pause():
            if self.weights:
                mass = mass * from_numpy(self.weights(progress.epoch)[None], mass.context)
                mass = mass * (len(mass) * self.cluster.size) / self.cluster.sum("loss_weights", mass.sum())
            if self.smoothing:
                others = mass.sum(axis=1, keepdims=True) - mass
                mass = (1 - self.smoothing) * mass + self.smoothing / (classes - 1) * others
        return (mass * COSTS[self.config.loss](scores, classes, self.config)).sum(axis=1)
