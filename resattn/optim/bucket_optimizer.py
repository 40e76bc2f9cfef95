"""Runs an MXNet optimizer on the buckets, and exposes all of its state for checkpoints."""

from collections.abc import Iterator
from typing import Any

from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer

from resattn.errors import EngineError
from resattn.net.internals import set_update_count
from resattn.optim.buckets import Bucket

Counters = dict[str, float]
_SET_BY_US = ("lr", "num_update", "begin_num_update")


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

    def _add(self, parameter: Any, weights: NDArray, gradient: NDArray) -> list[tuple[str, NDArray]]:
        """MXNet would make the state at the first step, too late to restore into."""
        index = len(self._slots)
        self._optimizer.param_dict[index] = parameter  # for its lr_mult and wd_mult
        state = self._optimizer.create_state_multi_precision(index, weights)
        self._slots.append((weights, gradient, state))
        return [(f"moment{number}", array) for number, array in enumerate(_arrays_in(state), 1)]


def _arrays_in(state: Any) -> Iterator[NDArray]:
    if isinstance(state, NDArray):
        yield state
    elif isinstance(state, tuple | list | dict):
        for part in state.values() if isinstance(state, dict) else state:
            yield from _arrays_in(part)
    elif state is not None:
        raise EngineError(f"the optimizer's state holds a {type(state).__name__}, and only NDArrays can be saved")
