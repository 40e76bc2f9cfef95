"""One update: accumulate, exchange, unscale and check, clip, update, average."""

from collections.abc import Iterator
from contextlib import contextmanager

import mxnet as mx
import numpy as np
from mxnet.gluon import Block
from mxnet.ndarray import NDArray

from engine.cluster.interface import Cluster
from engine.config.settings import Settings
from engine.errors import EngineError
from engine.update.batch_norm import Statistics
from engine.update.buckets import Bucket, make_buckets
from engine.update.optimizers import is_convolution, make_optimizer
from engine.update.scaler import LossScaler
from net.blocks import batch_norms, named_parameters

Arrays = dict[str, np.ndarray]


class Updater:
    def __init__(self, net: Block, settings: Settings, cluster: Cluster, scaler: LossScaler | None = None) -> None:
        self.scaler = scaler
        self._settings, self._cluster = settings, cluster
        _set_multipliers(net, settings)
        apart = is_convolution if settings.optimizer == "muon" else lambda _: False
        self.buckets = make_buckets(named_parameters(net), settings.accumulate > 1, apart)
        if not self.buckets:
            raise EngineError("the net has no parameters left to train")
        masters = mx.gluon.ParameterDict()
        masters.update({bucket.master.name: bucket.master for bucket in self.buckets})
        self._optimizer = make_optimizer(settings, self.buckets, cluster.size)
        self._trainer = cluster.make_trainer(masters, self._optimizer, settings)
        self._moments = self._create_moments()
        self._statistics = Statistics(net, [bucket.gradient for bucket in self.buckets])
        self._averages = [bucket.weights.copy() for bucket in self.buckets] if settings.ema else []
        self._average_statistics = self._statistics.read() if settings.ema and self._statistics else None
        self._updates = 0
        self._batches = 0
        self._publish()

    def backward(self, losses: NDArray) -> None:
        """Add these losses' share of the global batch's mean gradient to the coming update."""
        global_batch = losses.size * self._settings.accumulate * self._cluster.size
        scale = (self.scaler.scale if self.scaler else 1) / global_batch
        losses.backward(mx.nd.full(losses.shape, scale, losses.context, losses.dtype))
        for bucket in self.buckets:
            bucket.collect(first=self._batches == 0)
        self._batches += 1

    def step(self, lr: float) -> None:
        self.exchange()
        self.apply(lr)

    def exchange(self) -> None:
        """MXNet's engine sends each bucket as soon as the backward pass has filled it."""
        self._batches = 0
        self._trainer.allreduce_grads()

    def apply(self, lr: float) -> None:
        if self.scaler and not self._unscale(self.scaler):
            return
        if self._settings.clip_norm:
            gradients = [bucket.gradient for bucket in self.buckets]
            mx.gluon.utils.clip_global_norm(gradients, self._settings.clip_norm, check_isfinite=False)
        self._trainer.set_learning_rate(lr)
        for bucket in self.buckets:
            bucket.weights._fresh_grad = True  # or the trainer, which saw no backward pass, skips it
        self._trainer.update(1)  # the gradients are means already
        self._updates += 1
        self._publish()
        if self._settings.ema:
            self._average()

    @contextmanager
    def showing_result(self) -> Iterator[None]:
        """Put into the net, for a while, what is validated and saved: the EMA, and all workers' mean statistics."""
        own = self._statistics.read() if self._statistics else None
        if own is not None:
            shown = own if self._average_statistics is None else self._average_statistics
            self._statistics.write(self._cluster.sum("statistics", shown) / self._cluster.size)
        for bucket, average in zip(self.buckets, self._averages, strict=False):
            bucket.publish(average)
        yield
        if own is not None:
            self._statistics.write(own)
        if self._averages:
            self._publish()

    def is_finite(self) -> bool:
        """Whether the weights, and every rank's statistics, are fit to be saved."""
        statistics = [self._cluster.sum("statistics", self._statistics.read())] if self._statistics else []
        return _all_finite([*(bucket.weights for bucket in self.buckets), *statistics])

    def shared_state(self) -> Arrays:
        """What all ranks hold alike, by parameter, so that it does not depend on the buckets' sizes."""
        state = {"updates": np.array(self._updates)}
        if self.scaler:
            state["loss_scale"] = np.array([self.scaler.scale, self.scaler.clean_steps])
        for role, bucket, flat in self._flat_state():
            state |= {f"{role}/{name}": array for name, array in bucket.by_name(flat).items()}
        return state

    def own_state(self) -> Arrays:
        state = {"statistics": self._statistics.read().asnumpy()} if self._statistics else {}
        if self._average_statistics is not None:
            state["average_statistics"] = self._average_statistics.asnumpy()
        return state

    def restore(self, shared: Arrays, own: Arrays) -> None:
        for role, bucket, flat in self._flat_state():
            bucket.fill(flat, {name: shared[f"{role}/{name}"] for name in bucket.members})
        # Adam corrects its bias by this count.
        self._updates = self._optimizer.begin_num_update = int(shared["updates"])
        if self.scaler and "loss_scale" in shared:
            self.scaler.scale, self.scaler.clean_steps = float(shared["loss_scale"][0]), int(shared["loss_scale"][1])
        if self._statistics:
            self._statistics.write(mx.nd.array(own["statistics"], self._cluster.device))
        if self._average_statistics is not None:
            self._average_statistics[:] = own["average_statistics"]
        self._publish()

    def _create_moments(self) -> list[tuple[NDArray, ...]]:
        """MXNet would make the optimizer's state at the first step, too late to restore into."""
        keeper, moments = self._trainer._updaters[0], []
        for index, bucket in enumerate(self.buckets):
            state = keeper.states[index] = self._optimizer.create_state(index, bucket.weights)
            keeper.states_synced[index] = True
            moments.append(() if state is None else state if isinstance(state, tuple) else (state,))
        return moments

    def _flat_state(self) -> Iterator[tuple[str, Bucket, NDArray]]:
        for index, bucket in enumerate(self.buckets):
            yield "weights", bucket, bucket.weights
            for number, moment in enumerate(self._moments[index], 1):
                yield f"moment{number}", bucket, moment
            if self._averages:
                yield "average", bucket, self._averages[index]

    def _publish(self) -> None:
        for bucket in self.buckets:
            bucket.publish()

    def _unscale(self, scaler: LossScaler) -> bool:
        """Whether the gradients can be used. They are summed already, so all ranks decide alike."""
        for bucket in self.buckets:
            bucket.gradient /= scaler.scale
        finite = _all_finite([bucket.gradient for bucket in self.buckets])
        scaler.record(overflowed=not finite)
        return finite

    def _average(self) -> None:
        # The decay starts low, or the random first weights would linger for thousands of steps.
        share = 1 - min(self._settings.ema, self._updates / (self._updates + 9))
        for bucket, average in zip(self.buckets, self._averages, strict=True):
            _approach(average, bucket.weights, share)
        if self._average_statistics is not None:
            _approach(self._average_statistics, self._statistics.read(), share)


def _approach(average: NDArray, target: NDArray, share: float) -> None:
    """average += share * (target - average), in one operator and with no temporary array."""
    mx.nd.sgd_update(average, target, lr=-share, wd=-1, out=average)


def _set_multipliers(net: Block, settings: Settings) -> None:
    for norm in batch_norms(net):
        norm.beta.lr_mult *= settings.bias_lr_scale
    layers_above = 0
    for parameter in reversed(named_parameters(net).values()):
        parameter.lr_mult *= settings.layer_decay**layers_above
        if len(parameter.shape) > 1:  # a layer starts with its weights; a bias or BatchNorm follows them
            layers_above += 1
        elif settings.no_wd:
            parameter.wd_mult = 0


def _all_finite(arrays: list[NDArray]) -> bool:
    return bool(np.isfinite(mx.nd.add_n(*((array * 0).sum() for array in arrays)).asscalar()))
