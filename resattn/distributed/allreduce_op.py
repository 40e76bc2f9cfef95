"""An all-reduce as an operator, so that a net can stay hybridized around it."""

from collections import Counter
from functools import partial
from typing import Any

import mxnet as mx
from mxnet.ndarray import NDArray

from resattn.distributed.cluster import Cluster
from resattn.net.graph.internals import copy_into

_OPERATOR = "sum_over_ranks"


class MeanOverRanks:
    """The differentiable mean of float64 symbols or arrays. A process can have one."""

    def __init__(self, cluster: Cluster) -> None:
        mx.operator.register(_OPERATOR)(partial(_SumProp, cluster))
        self._cluster = cluster
        self._uses = Counter[str]()
        self._known = set[str]()

    def start_pass(self) -> None:
        self._uses.clear()

    def __call__(self, name: str, shape: tuple[int, ...], F: Any, values: Any) -> Any:
        # A graph's branches run in no fixed order. So each use in a pass has a name of its own, and the first
        # exchange under a name, which is a barrier, is made here.
        self._uses[name] += 1
        exchange = f"{name}_{self._uses[name]}"
        if exchange not in self._known:
            self._known.add(exchange)
            for direction in "forward", "backward":
                zeros = mx.nd.zeros(shape, self._cluster.device, "float64")
                self._cluster.sum(f"{exchange}_{direction}", zeros).wait_to_read()
        if F is mx.nd:  # outside a graph nothing else keeps two passes apart
            return _OrderedSum(self._cluster, exchange)(values) / self._cluster.size
        return F.Custom(values, op_type=_OPERATOR, exchange=exchange) / self._cluster.size


class _OrderedSum(mx.autograd.Function):
    def __init__(self, cluster: Cluster, exchange: str) -> None:
        super().__init__()
        self._cluster, self._exchange = cluster, exchange

    def forward(self, values: NDArray) -> NDArray:
        return self._cluster.sum(f"{self._exchange}_forward", values)

    def backward(self, gradient: NDArray) -> NDArray:
        return self._cluster.sum(f"{self._exchange}_backward", gradient)


class _SumProp(mx.operator.CustomOpProp):
    def __init__(self, cluster: Cluster, exchange: str) -> None:
        super().__init__()
        self._cluster, self._exchange = cluster, exchange

    def declare_backward_dependency(self, out_grad: list[int], *_: Any) -> list[int]:
        return out_grad

    def create_operator(self, *_: Any) -> mx.operator.CustomOp:
        return _Sum(self._cluster, self._exchange)


class _Sum(mx.operator.CustomOp):
    """MXNet calls it on a thread of its own, and goes on with whatever does not need the sum."""

    def __init__(self, cluster: Cluster, exchange: str) -> None:
        self._cluster, self._exchange = cluster, exchange

    def forward(self, in_data: list[NDArray], out_data: list[NDArray], **_: Any) -> None:
        self._sum("forward", in_data[0], out_data[0])

    def backward(self, out_grad: list[NDArray], in_grad: list[NDArray], **_: Any) -> None:
        self._sum("backward", out_grad[0], in_grad[0])

    def _sum(self, direction: str, own: NDArray, total: NDArray) -> None:
        copy_into(own, total)
        self._cluster.sum_in_place(f"{self._exchange}_{direction}", total)
