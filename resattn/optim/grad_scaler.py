"""Dynamic loss scaling, which keeps small float16 gradients from becoming zero."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import mxnet as mx
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError

_ARRAYS_AT_ONCE = 200  # the most that multi_all_finite takes


@dataclass
class LossScaler:
    scale: float = 2.0**16
    clean_steps: int = 0
    growth_period: int = 2000

    def next_scale(self, overflowed: bool) -> float:
        if overflowed:
            return self.scale / 2
        return self.scale * 2 if self.clean_steps + 1 == self.growth_period else self.scale

    def record(self, overflowed: bool) -> None:
        self.scale = self.next_scale(overflowed)
        self.clean_steps = 0 if overflowed else (self.clean_steps + 1) % self.growth_period
        if self.scale < 2.0**-14:
            raise EngineError("the gradients overflow at any loss scale; lower --lr, or drop --float16")


class GradScaler:
    """Loss scaling that never blocks the host, with the same results as a synchronous check.

    The device rolls back an update that overflowed, and picks the next scale. The host reads the overflow flag one
    step late, once the next backward pass is queued.
    """

    def __init__(self, scaler: LossScaler, device: mx.Context) -> None:
        self._scaler = scaler
        self.scale = mx.nd.full(1, scaler.scale, device)
        self._pending: tuple[NDArray, Callable[[], None]] | None = None

    @contextmanager
    def skipping_on_overflow(
        self, gradients: list[NDArray], changed: list[NDArray], undo: Callable[[], None]
    ) -> Iterator[None]:
        """Unscale the gradients for an update of the `changed` arrays. `undo` rolls back the host's state.

        Call `sync` first. The gradients are summed already, so all ranks decide alike.
        """
        for gradient in gradients:
            mx.nd.broadcast_div(gradient, self.scale, out=gradient)
        finite = all_finite(gradients)
        before = [mx.nd.empty(array.shape, array.context, array.dtype) for array in changed]
        mx.nd.amp_multicast(*changed, num_outputs=len(changed), out=before)  # all the copies in one operator
        yield
        for new, old in zip(changed, before, strict=True):
            row = new.reshape((1, -1))
            mx.nd.where(finite, row, old.reshape((1, -1)), out=row)
        halved, kept = map(self._scaler.next_scale, (True, False))
        self.scale = finite * (kept - halved) + halved
        self._pending = finite, undo

    def sync(self) -> None:
        """Read whether the last update overflowed."""
        if self._pending:
            (finite, undo), self._pending = self._pending, None
            overflowed = not finite.asscalar()
            if overflowed:
                undo()
            self._scaler.record(overflowed)

    def state(self) -> list[float]:
        return [self._scaler.scale, self._scaler.clean_steps]

    def restore(self, scale: float, clean_steps: float) -> None:
        self._scaler.scale, self._scaler.clean_steps = float(scale), int(clean_steps)
        self.scale[:] = float(scale)


def all_finite(arrays: list[NDArray]) -> NDArray:
    """1 or 0, on the device."""
    parts = [arrays[start : start + _ARRAYS_AT_ONCE] for start in range(0, len(arrays), _ARRAYS_AT_ONCE)]
    first, *others = (mx.nd.multi_all_finite(*part, num_arrays=len(part)) for part in parts)
    return math.prod(others, start=first)
