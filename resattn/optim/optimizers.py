"""The optimizers by name: MXNet's own, and the two that it lacks.

`_get_lr` and `_update_count` are what MXNet gives the subclasses of its optimizers.
"""

import inspect
from collections.abc import Callable
from typing import Any

import mxnet as mx
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.base.user_code.part import Part
from resattn.config.settings import Settings
from resattn.optim.buckets import Bucket


class AdamW(mx.optimizer.Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, arXiv 1711.05101)."""

    def __init__(self, decay: float, **options: Any) -> None:
        super().__init__(**options)
        self._decay = decay

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        weight *= 1 - self._get_lr(index) * self._decay * self.param_dict[index].wd_mult
        super().update(index, weight, grad, state)


class Muon(mx.optimizer.NAG):
    """Keller Jordan's Muon for convolutions, and Nesterov momentum for the rest.

    A convolution steps along the orthogonal matrix nearest to its momentum. Its filters are kept at
    an average length of 1, in place of weight decay, so it should be followed by BatchNorm.
    """

    def __init__(self, buckets: list[Bucket], lr_ratio: float, filter_momentum: float, **options: Any) -> None:
        super().__init__(**options)
        self._buckets, self._lr_ratio, self._filter_momentum = buckets, lr_ratio, filter_momentum

    def create_state(self, index: int, weight: NDArray) -> NDArray:
        return mx.nd.zeros_like(weight)

    def update_multi_precision(self, index: int, weight: NDArray, grad: NDArray, state: NDArray) -> None:
        bucket = self._buckets[index]
        if not all(map(is_convolution, bucket.members.values())):
            super().update_multi_precision(index, weight, grad, state)
            return
        self._update_count(index)
        state *= self._filter_momentum
        state += grad
        nesterov = grad + self._filter_momentum * state
        lr = self._get_lr(index) * self._lr_ratio
        for filters, direction in zip(bucket.views(weight), bucket.views(nesterov), strict=True):
            step = orthogonalize(direction.reshape((len(filters), -1))).reshape(filters.shape)
            filters *= len(filters) ** 0.5 / _norm(filters)
            filters -= lr * step


def orthogonalize(matrix: NDArray) -> NDArray:
    """Three Newton-Schulz steps, which bring the larger singular values near 1.

    Each step multiplies the matrix by a polynomial of its Gram matrix, so the steps run on that small one alone.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    dot, identity = mx.nd.dot, mx.nd.eye(len(matrix), ctx=matrix.context)
    matrix = matrix / _norm(matrix)
    gram, product = dot(matrix, matrix, transpose_b=True), identity
    for step in range(3):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * dot(gram, gram)
        product = dot(factor, product) if step else factor
        gram = dot(dot(factor, gram), factor) if step < 2 else gram
    return dot(product, matrix)


def _norm(array: NDArray) -> NDArray:
    flat = array.reshape(-1)
    return mx.nd.dot(flat, flat).sqrt() + 1e-12  # on a CPU, `norm` adds one number at a time


def is_convolution(parameter: Parameter) -> bool:
    return len(parameter.shape) == 4


def own_optimizer(part: Part) -> mx.optimizer.Optimizer:
    with part.opened() as make:
        optimizer = make()
    if not isinstance(optimizer, mx.optimizer.Optimizer):
        raise part.wrong_result(f"a {type(optimizer).__name__}", "an MXNet optimizer")
    if optimizer.lr_scheduler is None and not _has_default_lr(optimizer):  # BucketOptimizer refuses a scheduler
        cause = f"{part.function} sets a learning_rate, which --lr would replace"
        raise EngineError(f"{part.path}: {cause}; leave it out, and give --lr {optimizer.lr}")
    for method in "create_state_multi_precision", "update_multi_precision":  # a subclass is the user's code too
        setattr(optimizer, method, part.guarded(getattr(optimizer, method)))
    return optimizer


def _has_default_lr(optimizer: mx.optimizer.Optimizer) -> bool:
    """By identity, since a rate that the user wrote may equal the default, as 0.001 does for Adam."""
    constructors = (
        inspect.signature(vars(kind)["__init__"]) for kind in type(optimizer).__mro__ if "__init__" in vars(kind)
    )
    defaults = [each.default for signature in constructors for each in signature.parameters.values()]
    return any(optimizer.lr is default for default in (*defaults, mx.optimizer.Optimizer().lr))


def make_optimizer(settings: Settings, buckets: list[Bucket], workers: int) -> mx.optimizer.Optimizer:
    wd = settings.weight_decay * (workers if settings.legacy_scaling else 1)
    betas = dict(zip(("beta1", "beta2"), settings.betas, strict=True))
    table: dict[str, Callable[[], mx.optimizer.Optimizer]] = {
        "nag": lambda: mx.optimizer.NAG(momentum=settings.momentum, wd=wd),
        "sgd": lambda: mx.optimizer.SGD(momentum=settings.momentum, wd=wd),
        "adam": lambda: mx.optimizer.Adam(wd=wd, **betas),
        "adamw": lambda: AdamW(wd, **betas),
        "rmsprop": lambda: mx.optimizer.RMSProp(gamma1=settings.rmsprop_decay, wd=wd),
        "muon": lambda: Muon(
            buckets, settings.muon_lr / settings.lr, settings.muon_momentum, momentum=settings.momentum, wd=wd
        ),
    }
    return table[settings.optimizer]()
