"""Runs an MXNet optimizer on the buckets, and exposes all of its state for checkpoints."""

import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer

from resattn.base.errors import EngineError
from resattn.net.graph.internals import set_update_count
from resattn.optim.buckets import Bucket

Counters = dict[str, float]
_SET_BY_US = ("lr", "num_update", "begin_num_update")
_UNSAVED = object()


class BucketOptimizer:
    """Our optimizers take a bucket at a time. A user's takes each parameter by itself, as LAMB and LARS must."""

    def __init__(self, optimizer: Optimizer, buckets: list[Bucket], by_parameter: bool) -> None:
        if optimizer.lr_scheduler is not None:
            raise EngineError(
                "the optimizer has an lr_scheduler; leave it out, since the run's schedule sets the learning rate"
            )
        self._optimizer = optimizer
        self._slots: list[tuple[NDArray, NDArray, Any]] = []  # weights, gradient and state
        self.moments: dict[str, NDArray] = {}  # by parameter, so that checkpoints do not depend on the buckets
        optimizer.param_dict = {}
        for bucket in buckets:
            if by_parameter:
                views = zip(bucket.members.items(), *map(bucket.views, (bucket.weights, bucket.gradient)), strict=True)
                for (name, parameter), weights, gradient in views:
                    optimizer.idx2name[len(self._slots)] = name
                    self.moments |= {f"{role}/{name}": each for role, each in self._add(parameter, weights, gradient)}
            else:
                for role, flat in self._add(bucket.master, bucket.weights, bucket.gradient):
                    self.moments |= bucket.named_views(role, flat)
        self._initial_attributes = dict(vars(optimizer))
        self._watched = self._own_attributes() if by_parameter else None
        self.updates = 0

    def update(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)
        set_update_count(self._optimizer, self.updates)  # Adam corrects its bias by it
        calls: list[Any] = [(index, *slot) for index, slot in enumerate(self._slots)]
        if group_size := self._optimizer.aggregate_num:  # such an optimizer updates several arrays in one call
            groups = (calls[start : start + group_size] for start in range(0, len(calls), group_size))
            calls = [tuple(map(list, zip(*group, strict=True))) for group in groups]
        for arguments in calls:
            self._optimizer.update_multi_precision(*arguments)
        self.updates += 1
        if self._watched is not None:
            self._refuse_unsaved_state(self._watched)

    def state_arrays(self) -> list[NDArray]:
        return [array for _, _, state in self._slots for array in _arrays_in(state)]

    def counters(self) -> Counters:
        """The state outside arrays: the updates, and any number that the optimizer keeps, such as Nadam's product."""
        kept = {name: value for name, value in vars(self._optimizer).items() if isinstance(value, int | float)}
        initial = self._initial_attributes
        changed = {name: value for name, value in kept.items() if name not in _SET_BY_US and value != initial.get(name)}
        return {"updates": self.updates} | {f"optimizer/{name}": value for name, value in changed.items()}

    def set_counters(self, counters: Counters) -> None:
        for key in {*self.counters(), *counters} - {"updates"}:
            name = key.removeprefix("optimizer/")
            setattr(self._optimizer, name, counters.get(key, self._initial_attributes.get(name)))
        self.updates = int(counters["updates"])

    def _own_attributes(self) -> dict[str, list[Any]]:
        """The contents of those that a subclass adds, apart from the numbers, which `counters` stores."""
        names = sorted({*dir(self._optimizer)} - {*dir(Optimizer())})
        values = {name: inspect.getattr_static(self._optimizer, name, None) for name in names}
        saved = {id(array) for array in self.state_arrays()}
        return {name: [*_contents(each, saved)] for name, each in values.items() if not isinstance(each, int | float)}

    def _refuse_unsaved_state(self, initial: dict[str, list[Any]]) -> None:
        """Any array counts as state, since even one that never changes may be a copy of the first weights."""
        for name, contents in self._own_attributes().items():
            if _UNSAVED in contents or contents != initial.get(name, []):
                kind = type(self._optimizer)
                methods = filter(inspect.isfunction, (each for base in kind.__mro__ for each in vars(base).values()))
                raise EngineError(
                    f"{inspect.getfile(next(methods))}: {kind.__name__} keeps state in its attribute {name}, "
                    "which a resumed run would lack; return that state from create_state, as NDArrays"
                )

    def _add(self, parameter: Any, weights: NDArray, gradient: NDArray) -> list[tuple[str, NDArray]]:
        """MXNet would make the state at the first step, too late to restore into."""
        index = len(self._slots)
        self._optimizer.param_dict[index] = parameter  # for its lr_mult and wd_mult
        state = self._optimizer.create_state_multi_precision(index, weights)
        self._slots.append((weights, gradient, state))
        return [(f"moment{number}", array) for number, array in enumerate(_arrays_in(state), 1)]


def _contents(value: Any, saved: set[int], depth: int = 4) -> Iterator[Any]:
    """The numbers and text in a value, and a mark for each NDArray whose id is not `saved`. `depth` ends cycles."""
    if isinstance(value, Optimizer | SimpleNamespace) or is_dataclass(value):
        value = getattr(value, "__dict__", None)
    if isinstance(value, Mapping | list | tuple | set | deque):
        for part in (*value, *value.values()) if isinstance(value, Mapping) else value:
            yield from _contents(part, saved, depth - 1) if depth else ()
    elif isinstance(value, np.ndarray | np.generic):
        yield value.tobytes()
    elif isinstance(value, NDArray) and id(value) not in saved:
        yield _UNSAVED
    elif isinstance(value, int | float | str):
        yield value


def _arrays_in(state: Any) -> Iterator[NDArray]:
    if isinstance(state, NDArray):
        yield state
    elif isinstance(state, tuple | list | dict):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _arrays_in(part)
    elif state is not None:
        raise EngineError(f"the optimizer's state holds a {type(state).__name__}, and only NDArrays can be saved")
