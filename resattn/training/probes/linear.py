"""A linear probe: the head that minimises an objective's loss on frozen features, under an L2 penalty."""

from dataclasses import dataclass

import numpy as np
from mxnet.gluon import Block, Parameter
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from resattn.base.errors import EngineError
from resattn.base.progress import progress
from resattn.net.graph.blocks import head_of
from resattn.net.graph.nodes import trace
from resattn.objectives.criterion import Criterion

_CURVATURE = 0.2  # about that of the losses, summed over the outputs; it only speeds the solver
_EXACT = {"maxiter": 200, "ftol": 1e-7, "gtol": 1e-5, "maxcor": 7}
_ROUGH = {"maxiter": 25, "ftol": 1e-4, "gtol": 1e-4, "maxcor": 5}  # enough to tell penalties apart


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray  # [outputs, features]
    bias: np.ndarray

    @staticmethod
    def of(net: Block) -> "LinearHead":
        weight, *bias = (parameter.data().asnumpy() for parameter in dense_head(net))
        return LinearHead(weight, bias[0] if bias else np.zeros(len(weight), np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.weight.T + self.bias).astype(np.float32)


class Probe:
    """The penalty is on the weights of features that are scaled, all alike, to a mean variance of 1."""

    def __init__(self, features: np.ndarray, targets: np.ndarray, objective: Criterion, has_bias: bool) -> None:
        self._objective, self._targets, self._has_bias = objective, np.asarray(targets, np.float32), has_bias
        self._centre = features.mean(axis=0) * has_bias
        centred = features - self._centre
        with threadpool_limits(1, "blas"):  # the same bits with any number of cores
            variances, axes = _principal_axes(centred)
            scale = variances.sum() / features.shape[1] or 1.0
            self._variances, self._axes = variances / scale, (axes / scale**0.5).astype(np.float32)
            self._points = np.column_stack([centred @ self._axes, np.full(len(centred), has_bias, np.float32)])
        self._solution = np.zeros((self._points.shape[1], objective.outputs))

    def fit(self, penalty: float, rough: bool = False, title: str = "probe") -> LinearHead:
        """It starts from the last solution, so a path of falling penalties is quick. `title` is for its progress."""
        penalties = np.append(np.full(len(self._variances), penalty), 1e-7)[:, None]
        curvature = _CURVATURE / max(self._objective.outputs, 2)
        stretch = (curvature * np.append(self._variances, 1)[:, None] + penalties) ** -0.5

        def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(self._solution.shape) * stretch
            loss, gradient = self._loss(weights.astype(np.float32))
            pull = penalties * weights
            bar.update()
            return loss + np.vdot(pull, weights) / 2, ((gradient + pull) * stretch).ravel()

        with threadpool_limits(1, "blas"), progress(title, unit="passes") as bar:
            limits = _ROUGH if rough else _EXACT
            found = minimize(cost, (self._solution / stretch).ravel(), jac=True, method="L-BFGS-B", options=limits)
            self._solution = found.x.reshape(self._solution.shape) * stretch
            weight = (self._axes @ self._solution[:-1]).T
            return LinearHead(
                weight.astype(np.float32), (self._solution[-1] - weight @ self._centre).astype(np.float32)
            )

    def _loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean over the images, and its gradient by the weights."""
        losses, slopes = self._objective.losses_and_gradients(self._points @ weights, self._targets)
        return losses.mean(dtype=np.float64), self._points.T @ slopes / len(losses)


def _principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances that are not 0, and their axes as columns. Few points need only their own Gram matrix."""
    count, are_few = len(points), len(points) < points.shape[1]
    products = points @ points.T if are_few else points.T @ points
    variances, axes = np.linalg.eigh(products.astype(np.float64) / count)
    used = variances > 1e-7 * variances[-1]
    variances, axes = variances[used], axes[:, used]
    return variances, points.T @ axes / np.sqrt(count * variances) if are_few else axes


def weighted(targets: np.ndarray, class_weights: np.ndarray | None) -> np.ndarray:
    """The losses of classes are linear in their targets. The mean weight is 1, so a penalty keeps its meaning."""
    if class_weights is None:
        return targets
    scaled = targets * class_weights.astype(np.float32)
    return scaled * (len(scaled) / scaled.sum())


def has_dense_head(net: Block) -> bool:
    graph = trace(net)
    operators = [graph.nodes[number].op for number in graph.head().nodes]
    return [op for op in operators if op != "null"] == ["FullyConnected"]


def dense_head(net: Block) -> list[Parameter]:
    """The weight of the net's last layer, and its bias if it has one."""
    if not has_dense_head(net):
        raise EngineError("--probe needs a net that ends in one dense layer; use --freeze-backbone")
    return sorted(head_of(net), key=lambda parameter: -len(parameter.shape))
