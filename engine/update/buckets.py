"""A net's trainable parameters as a few flat float32 arrays.

The trainer sees only these, so BytePS sends a few messages in place of hundreds and the optimizer runs
a few operators. They are also float16's master weights. The net's gradients are views into them; its
weights are copies, because oneDNN rearranges a weight in place.
"""

from collections.abc import Callable, Hashable, Iterator

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter
from mxnet.ndarray import NDArray

BUCKET_ELEMENTS = 1 << 21  # 8 MB: small enough to leave while the backward pass goes on


class Bucket:
    """Make it after casting and freezing: both replace the gradients, and the net would stop learning."""

    def __init__(self, name: str, members: dict[str, Parameter], accumulates: bool) -> None:
        self.members = members
        first = next(iter(members.values()))
        device, dtype = first.list_ctx()[0], np.dtype(first.dtype)
        size = sum(member.data().size for member in members.values())
        self.master = Parameter(name, shape=(size,), lr_mult=first.lr_mult, wd_mult=first.wd_mult, init="zeros")
        self.master.initialize(ctx=device)
        self.weights, self.gradient = self.master.data(), self.master.grad()
        self.fill(self.weights, {name: member.data().asnumpy() for name, member in members.items()})
        direct = dtype == np.float32 and not accumulates
        self._latest = self.gradient if direct else mx.nd.zeros(size, device, dtype)
        for member, view in zip(members.values(), self.views(self._latest), strict=True):
            member._grad = [view]
            mx.autograd.mark_variables(member.list_data(), member._grad, "write")
        self._in_net = [member.data() for member in members.values()]
        self._weight_views = self.views(self.weights)

    def views(self, flat: NDArray) -> list[NDArray]:
        """Each member's part of a flat array, in its shape."""
        ends = np.cumsum([member.data().size for member in self.members.values()]).tolist()
        parts = zip([0, *ends], ends, self.members.values(), strict=False)
        return [flat[start:end].reshape(member.shape) for start, end, member in parts]

    def collect(self, first: bool) -> None:
        """Take the latest backward pass into `gradient`."""
        for weights in self._in_net:
            if not weights._fresh_grad:  # on a branch that the pass skipped, which still holds an older gradient
                weights.grad[:] = 0
            weights._fresh_grad = False
        if self._latest is self.gradient:
            return
        if first:
            self._latest.copyto(self.gradient)
        else:
            self.gradient += self._latest.astype("float32", copy=False)

    def publish(self, flat: NDArray | None = None) -> None:
        """Copy the weights, or another flat array, into the net."""
        sources = self._weight_views if flat is None else self.views(flat)
        for source, target in zip(sources, self._in_net, strict=True):
            mx.nd._internal._copyto(source, out=target)

    def by_name(self, flat: NDArray) -> dict[str, np.ndarray]:
        return {name: view.asnumpy() for name, view in zip(self.members, self.views(flat), strict=True)}

    def fill(self, flat: NDArray, arrays: dict[str, np.ndarray]) -> None:
        flat[:] = np.concatenate([arrays[name].ravel() for name in self.members]).astype(np.float32)


def make_buckets(
    parameters: dict[str, Parameter], accumulates: bool, kind: Callable[[Parameter], Hashable]
) -> list[Bucket]:
    """Neighbouring parameters that are updated alike share a bucket."""
    alike: dict[Hashable, dict[str, Parameter]] = {}
    for name, parameter in parameters.items():
        if parameter.grad_req != "null":
            key = (np.dtype(parameter.dtype), parameter.lr_mult, parameter.wd_mult, kind(parameter))
            alike.setdefault(key, {})[name] = parameter
    groups = [group for members in alike.values() for group in _divide(members)]
    # A trainer sorts its parameters by name.
    return [Bucket(f"bucket{number:04d}", members, accumulates) for number, members in enumerate(groups)]


def _divide(members: dict[str, Parameter]) -> Iterator[dict[str, Parameter]]:
    group: dict[str, Parameter] = {}
    size = 0
    for name, member in members.items():
        if group and size + member.data().size > BUCKET_ELEMENTS:
            yield group
            group, size = {}, 0
        group[name] = member
        size += member.data().size
    yield group
