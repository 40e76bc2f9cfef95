"""BatchNorm among several workers: local, synchronised or frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import Block, HybridBlock
from mxnet.ndarray import NDArray

from resattn.distributed.allreduce_op import MeanOverRanks
from resattn.distributed.cluster import Cluster
from resattn.net.compile import compile_net
from resattn.net.graph.blocks import batch_norms
from resattn.net.graph.internals import apply_operator, operator_options


def freeze(net: Block) -> None:
    for norm in batch_norms(net):
        operator_options(norm)["use_global_stats"] = True
        norm.gamma.grad_req = norm.beta.grad_req = "null"


def synchronise(net: Block, cluster: Cluster, for_predicting: Block | None = None) -> Callable[..., Any]:
    """What to call in place of the net, to normalise by all workers' batches. This also hybridizes it, if it can be.

    `for_predicting` is a block on the same layers, which runs in the net's place outside training.
    MXNet's own SyncBatchNorm joins the devices of one process only, and hangs across processes.
    """
    allreduce = MeanOverRanks(cluster)
    half = any(np.dtype(parameter.dtype) == np.float16 for parameter in net.collect_params().values())
    for number, norm in enumerate(batch_norms(net)):
        mean_over_ranks = partial(allreduce, f"norm{number}", (2, norm.gamma.shape[0]))
        norm.hybrid_forward = partial(_synchronised_forward, norm, mean_over_ranks, half)
    training = predicting = compile_net(for_predicting or net)
    if isinstance(net, HybridBlock):
        training = compile_net(_OwnGraph(net))
    else:
        net.hybridize(False)  # a hybridized part would keep the graph of whichever mode came first

    def network(*inputs: NDArray) -> Any:
        allreduce.start_pass()
        return (training if mx.autograd.is_training() else predicting)(*inputs)

    return network


class _OwnGraph(HybridBlock):
    """Gives the net a second cached graph, so that training and predicting each have one."""

    def __init__(self, net: HybridBlock) -> None:
        super().__init__()
        self.net = net

    def hybrid_forward(self, F: Any, *inputs: Any) -> Any:
        return self.net(*inputs)


def _synchronised_forward(
    norm: Block, mean_over_ranks: Callable[..., Any], half: bool, F: Any, x: Any, **state: Any
) -> Any:
    options = operator_options(norm)
    if not mx.autograd.is_training() or options["use_global_stats"]:
        return type(norm).hybrid_forward(norm, F, x, **state)
    axis, momentum = options["axis"], options["momentum"]
    x = x if axis == 1 else x.swapaxes(1, axis)
    rows = (x.astype("float32") if half else x).reshape((0, 0, -1))  # [batch, channels, positions]
    # In float64 the mean square keeps the variance, however far the mean is from 0.
    mean, variance = (each.astype("float64") for each in F.moments(rows, axes=(0, 2)))
    mean, mean_square = F.split_v2(mean_over_ranks(F, F.stack(mean, variance + mean.square())), 2, squeeze_axis=True)
    mean, variance = mean.astype("float32"), (mean_square - mean.square()).relu().astype("float32")
    scale = F.rsqrt(variance + options["eps"]) * (1 if options["fix_gamma"] else state["gamma"])
    shift = state["beta"] - mean * scale
    update_options = {"momentum": str(momentum), "lr": str(momentum - 1)}
    for value, running in (mean, state["running_mean"]), (variance, state["running_var"]):
        constant = F.stop_gradient(value)
        # A graph can change its state only by an optimizer's operator: running = momentum * running - lr * value.
        updated = apply_operator("sgd_mom_update", [constant, constant, running], update_options, symbolic=F is mx.sym)
        shift = shift.reshape_like(F.stop_gradient(updated))  # it runs only if the result seems to need it
    result = F.broadcast_add(F.broadcast_mul(rows, scale.reshape((-1, 1))), shift.reshape((-1, 1)))
    result = F.relu(result) if norm.fuse_relu else result
    result = (result.astype("float16") if half else result).reshape_like(x)
    return result if axis == 1 else result.swapaxes(1, axis)


class RunningStats:
    """A net's running means and variances as one flat array.

    A static graph writes them without telling MXNet's engine, so `read` must order itself between two steps.
    """

    def __init__(self, net: Block, gradients: list[NDArray]) -> None:
        # oneDNN writes them in the backward pass. Reading a piece of each gradient waits for that.
        self._guards = [gradient[:1] for gradient in gradients]
        live = [norm for norm in batch_norms(net) if not operator_options(norm)["use_global_stats"]]
        self._arrays = [each.data() for norm in live for each in (norm.running_mean, norm.running_var)]

    def __bool__(self) -> bool:
        return bool(self._arrays)

    def read(self) -> NDArray:
        flat = mx.nd.concat(*self._arrays, *self._guards, dim=0)
        # This changes nothing, but it counts as a write, which the next forward pass must wait for.
        mx.nd.amp_multicast(*self._arrays, num_outputs=len(self._arrays), out=self._arrays)
        return flat[: -len(self._guards)]

    def write(self, flat: NDArray) -> None:
        start = 0
        for array in self._arrays:
            flat[start : start + array.size].copyto(array)
            start += array.size
