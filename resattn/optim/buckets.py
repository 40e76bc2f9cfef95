"""A net's trainable parameters as a few flat float32 arrays.

The trainer sees only these, so BytePS sends a few messages in place of hundreds and the optimizer runs
a few operators. They are also float16's master weights. The net's gradients are views into them, and on a GPU
so are its weights. On a CPU those are copies, because oneDNN rearranges a weight in place.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

from resattn.net.graph.internals import copy_into, rebind, rows_of

BUCKET_ELEMENTS = 1 << 21  # 8 MB: small enough to be sent while the backward pass goes on
_GPU_ALIGNMENT = 8  # elements: tensor cores want a weight to start at a multiple of 16 bytes


class Bucket:
    """Create it after casting and freezing. Both replace the net's arrays, and the net would stop learning."""

    def __init__(self, name: str, members: dict[str, Parameter], accumulates: bool) -> None:
        self.members = members
        first = next(iter(members.values()))
        device, dtype = first.list_ctx()[0], np.dtype(first.dtype)
        on_gpu, net_arrays = device.device_type == "gpu", [member.data() for member in members.values()]
        step = _GPU_ALIGNMENT if on_gpu else 1
        *self._starts, size = np.cumsum([0, *(-(-array.size // step) * step for array in net_arrays)]).tolist()
        self.master = Parameter(name, shape=(size,), lr_mult=first.lr_mult, wd_mult=first.wd_mult, init="zeros")
        self.master.initialize(ctx=device)
        self.weights, self.gradient = self.master.data(), self.master.grad()
        initial_weights = np.zeros(size, np.float32)
        for start, array in zip(self._starts, net_arrays, strict=True):
            initial_weights[start : start + array.size] = array.asnumpy().ravel()
        self.weights[:] = initial_weights
        if on_gpu:
            flat = self.weights.astype(dtype, copy=False)
            self._copy = None if flat is self.weights else partial(copy_into, self.weights, flat)
            net_arrays = self.views(flat)
        else:
            self._copy = _copier(self.views(self.weights), net_arrays)
        direct = dtype == np.float32 and not accumulates
        self._batch_gradient = self.gradient if direct else mx.nd.zeros(size, device, dtype)
        for member, weights, gradient in zip(
            members.values(), net_arrays, self.views(self._batch_gradient), strict=True
        ):
            rebind(member, weights, gradient)

    def views(self, flat: NDArray) -> list[NDArray]:
        """Each member's part of a flat array, in its shape."""
        shapes = (member.shape for member in self.members.values())
        parts = zip(self._starts, shapes, strict=True)
        return [rows_of(flat, start, start + math.prod(shape)).reshape(shape) for start, shape in parts]

    def named_views(self, role: str, flat: NDArray) -> dict[str, NDArray]:
        return {f"{role}/{name}": view for name, view in zip(self.members, self.views(flat), strict=True)}

    def clear(self) -> None:
        """Before a backward pass, or a branch that it skips would keep an older gradient."""
        mx.nd.zeros_like(self._batch_gradient, out=self._batch_gradient)

    def accumulate(self, first: bool) -> None:
        """Add the latest backward pass to `gradient`."""
        if self._batch_gradient is self.gradient:
            return
        if first:
            self._batch_gradient.copyto(self.gradient)
        else:
            self.gradient += self._batch_gradient.astype("float32", copy=False)

    def copy_to_net(self) -> None:
        """Bring the net up to date with `weights`."""
        if self._copy:
            self._copy()


def _copier(sources: list[NDArray], targets: list[NDArray]) -> "partial[None]":
    """One call for all the arrays, since a call from Python costs more than copying a small layer's weights."""
    convert = mx.sym.identity if targets[0].dtype == np.float32 else partial(mx.sym.cast, dtype=targets[0].dtype)
    graph = mx.sym.Group([convert(mx.sym.var(f"source{at}")) for at in range(len(sources))])
    return partial(mx.nd.CachedOp(graph), *sources, out=targets)


def make_buckets(
    parameters: dict[str, Parameter], accumulates: bool, kind: Callable[[Parameter], Hashable]
) -> list[Bucket]:
    """Neighbouring parameters that are updated alike share a bucket."""
    alike: dict[Hashable, dict[str, Parameter]] = {}
    for name, parameter in parameters.items():
        if parameter.grad_req != "null":
            key = (np.dtype(parameter.dtype), parameter.lr_mult, parameter.wd_mult, kind(parameter))
            alike.setdefault(key, {})[name] = parameter
    groups = [group for members in alike.values() for group in _split_by_size(members)]
    # A trainer sorts its parameters by name.
    return [Bucket(f"bucket{number:04d}", members, accumulates) for number, members in enumerate(groups)]


def _split_by_size(members: dict[str, Parameter]) -> Iterator[dict[str, Parameter]]:
    group: dict[str, Parameter] = {}
    size = 0
    for name, member in members.items():
        if group and size + member.data().size > BUCKET_ELEMENTS:
            yield group
            group, size = {}, 0
        group[name] = member
        size += member.data().size
    yield group
