"""One update: accumulate, exchange, unscale and check, clip, update, average."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import mxnet as mx
import numpy as np
from mxnet.gluon import Block
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.config.settings import Settings
from resattn.distributed.cluster import Cluster
from resattn.net.graph.blocks import batch_norms, named_parameters
from resattn.net.weights.loading import added_parameters
from resattn.optim import optimizers
from resattn.optim.batch_norm import RunningStats
from resattn.optim.bucket_optimizer import BucketOptimizer
from resattn.optim.buckets import make_buckets
from resattn.optim.grad_scaler import GradScaler, LossScaler, all_finite

Arrays = dict[str, np.ndarray]
_BULK_OPERATORS = 100


class Updater:
    """It starts from the net's weights as they are; later ones come through `restore`.

    `make_optimizer` makes a user's own optimizer, in place of the one that the settings name. It sees each
    parameter in its shape, under its name, with the mean gradient; the settings' schedule gives it the learning rate.
    """

    def __init__(
        self,
        net: Block,
        settings: Settings,
        cluster: Cluster,
        scaler: LossScaler | None = None,
        *,
        make_optimizer: Callable[[], mx.optimizer.Optimizer] | None = None,
    ) -> None:
        self._settings, self._cluster = settings, cluster
        scaler = scaler or (LossScaler() if settings.float16 else None)
        if not make_optimizer and (part := settings.own("optimizer")):
            make_optimizer = partial(optimizers.own_optimizer, part)
        _set_multipliers(net, settings)
        bucket_kind = optimizers.is_convolution if settings.optimizer == "muon" else lambda _: False
        self._buckets = buckets = make_buckets(named_parameters(net), settings.accumulate > 1, bucket_kind)
        if not buckets:
            raise EngineError("the net has no parameters left to train")
        self._weights, self._gradients = [each.weights for each in buckets], [each.gradient for each in buckets]
        masters = mx.gluon.ParameterDict()
        masters.update({bucket.master.name: bucket.master for bucket in buckets})
        optimizer = make_optimizer() if make_optimizer else optimizers.make_optimizer(settings, buckets, cluster.size)
        self._trainer = cluster.make_trainer(masters, optimizer, settings.compression, settings.topk_share)
        self._optimizer = BucketOptimizer(optimizer, buckets, by_parameter=make_optimizer is not None)
        self._make_optimizer = make_optimizer
        self._grad_scaler = GradScaler(scaler, cluster.device) if scaler else None
        self._statistics = RunningStats(net, self._gradients)
        self._averages = [weights.copy() for weights in self._weights] if settings.ema else []
        self._average_statistics = self._statistics.read() if settings.ema and self._statistics else None
        self._batches = 0
        self._copy_to_net()

    def use_optimizer(self, make_optimizer: Callable[[], mx.optimizer.Optimizer]) -> None:
        """Before the first update. The trainer stays, since it only exchanges gradients."""
        if self._make_optimizer is None:
            self._optimizer = BucketOptimizer(make_optimizer(), self._buckets, by_parameter=True)
            self._make_optimizer = make_optimizer
        elif self._make_optimizer != make_optimizer:
            raise EngineError("the Task and the Updater each have an optimizer of their own; give one")

    def updates_all_of(self, net: Block) -> bool:
        held = {parameter for bucket in self._buckets for parameter in bucket.members.values()}
        return all(each in held or each.grad_req == "null" for each in net.collect_params().values())

    def backward(self, losses: NDArray) -> None:
        """Add these losses' part of the global batch's mean gradient to the coming update."""
        weight = 1 / (losses.size * self._settings.accumulate * self._cluster.size)
        with self._in_bulk():
            for bucket in self._buckets:
                bucket.clear()
            head_gradient = mx.nd.full(losses.shape, weight, losses.context, losses.dtype)
            head_gradient = (
                head_gradient * self._grad_scaler.scale.astype(head_gradient.dtype, copy=False)
                if self._grad_scaler
                else head_gradient
            )
        losses.backward(head_gradient)
        for bucket in self._buckets:
            bucket.accumulate(first=self._batches == 0)
        self._batches += 1

    def exchange(self) -> None:
        """MXNet's engine sends each bucket as soon as the backward pass has filled it."""
        self._batches = 0
        self._trainer.allreduce_grads()

    def apply(self, lr: float) -> None:
        with self._in_bulk():
            with self._skipping_on_overflow():
                self._update(lr)
            self._copy_to_net()

    @contextmanager
    def eval_weights(self) -> Iterator[None]:
        """Temporarily give the net what is validated and saved: the EMA, and all workers' mean BatchNorm statistics.

        No other method may be called meanwhile.
        """
        own = self._statistics.read() if self._statistics else None
        if own is not None:
            evaluated = own if self._average_statistics is None else self._average_statistics
            self._statistics.write(self._cluster.sum("statistics", evaluated) / self._cluster.size)
        trained = [weights.copy() for weights in self._weights] if self._averages else []
        self._replace_weights(self._averages)
        yield
        if own is not None:
            self._statistics.write(own)
        self._replace_weights(trained)

    def is_finite(self) -> bool:
        """Whether the weights, and every rank's statistics, are free of NaN and infinity."""
        statistics = [self._cluster.sum("statistics", self._statistics.read())] if self._statistics else []
        arrays = [*self._weights, *statistics]
        if self._cluster.device.device_type == "gpu":
            return bool(all_finite([array.astype("float32", copy=False) for array in arrays]).asscalar())
        return all(np.isfinite(array.asnumpy()).all() for array in arrays)  # MXNet's check is much slower on a CPU

    def shared_state(self) -> Arrays:
        """What all ranks hold alike, by parameter, so that it does not depend on the buckets' sizes."""
        state = {}
        if self._grad_scaler:
            self._grad_scaler.sync()
            state["loss_scale"] = np.array(self._grad_scaler.state())
        counters = {name: np.array(value) for name, value in self._optimizer.counters().items()}
        return counters | state | {name: array.asnumpy() for name, array in self._named_arrays().items()}

    def own_state(self) -> Arrays:
        state = {"statistics": self._statistics.read().asnumpy()} if self._statistics else {}
        if self._average_statistics is not None:
            state["average_statistics"] = self._average_statistics.asnumpy()
        return state

    def restore(self, shared: Arrays, own: Arrays) -> None:
        """May be called at any time. Frozen parameters are not touched."""
        stored = {name: array.shape for name, array in shared.items() if name.startswith("moment")}
        if stored != {name: array.shape for name, array in self._optimizer.moments.items()}:
            raise EngineError("the checkpoint holds another optimizer's state; resume with the one that made it")
        if self._grad_scaler:
            self._grad_scaler.sync()
            self._grad_scaler.restore(*shared.get("loss_scale", self._grad_scaler.state()))
        for name, array in self._named_arrays().items():
            array[:] = shared[name]
        names = [name for name in shared if name == "updates" or name.startswith("optimizer/")]
        self._optimizer.set_counters({name: shared[name].item() for name in names})
        if self._statistics:
            self._statistics.write(mx.nd.array(own["statistics"], self._cluster.device))
        if self._average_statistics is not None:
            self._average_statistics[:] = own["average_statistics"]
        self._batches = 0
        self._copy_to_net()

    def _named_arrays(self) -> dict[str, NDArray]:
        arrays = dict(self._optimizer.moments)
        for role, flats in ("weights", self._weights), ("average", self._averages):
            for bucket, flat in zip(self._buckets, flats, strict=False):
                arrays |= bucket.named_views(role, flat)
        return arrays

    def _in_bulk(self) -> AbstractContextManager[None]:
        """MXNet then waits for a GPU once, and not after each operator."""
        return mx.engine.bulk(_BULK_OPERATORS if self._cluster.device.device_type == "gpu" else 0)

    def _skipping_on_overflow(self) -> AbstractContextManager[None]:
        if not self._grad_scaler:
            return nullcontext()
        self._grad_scaler.sync()
        changed = [*self._weights, *self._optimizer.state_arrays(), *self._averages]
        if self._average_statistics is not None:
            changed.append(self._average_statistics)
        undo = partial(self._optimizer.set_counters, self._optimizer.counters())
        return self._grad_scaler.skipping_on_overflow(self._gradients, changed, undo)

    def _update(self, lr: float) -> None:
        if self._settings.clip_norm:
            mx.gluon.utils.clip_global_norm(self._gradients, self._settings.clip_norm, check_isfinite=False)
        self._optimizer.update(lr)
        if not self._settings.ema:
            return
        # The decay starts low, or the random initial weights would linger for thousands of steps.
        fraction = 1 - min(self._settings.ema, self._optimizer.updates / (self._optimizer.updates + 9))
        for weights, average in zip(self._weights, self._averages, strict=True):
            _lerp_in_place(average, weights, fraction)
        if self._average_statistics is not None:
            _lerp_in_place(self._average_statistics, self._statistics.read(), fraction)

    def _replace_weights(self, flats: list[NDArray]) -> None:
        for bucket, flat in zip(self._buckets, flats, strict=False):
            flat.copyto(bucket.weights)
            bucket.copy_to_net()

    def _copy_to_net(self) -> None:
        for bucket in self._buckets:
            bucket.copy_to_net()


def _lerp_in_place(average: NDArray, target: NDArray, fraction: float) -> None:
    """average += fraction * (target - average), in one operator and with no temporary array."""
    mx.nd.sgd_update(average, target, lr=-fraction, wd=-1, out=average)


def _set_multipliers(net: Block, settings: Settings) -> None:
    for norm in batch_norms(net):
        norm.beta.lr_mult *= settings.bias_lr_scale
    layers_above, added = 0, added_parameters(net)  # these are untrained, so the decay skips them
    for parameter in reversed(named_parameters(net).values()):
        is_weight = len(parameter.shape) > 1  # a layer starts with its weights; a bias or BatchNorm follows them
        if parameter not in added:
            parameter.lr_mult *= settings.layer_decay**layers_above
            if is_weight:
                layers_above += 1
        if settings.no_wd and not is_weight:
            parameter.wd_mult = 0
