"""A training task: a net, a loss, batches and metrics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mxnet.gluon import Block
from mxnet.ndarray import NDArray
from mxnet.optimizer import Optimizer

from resattn.objectives.metric import Metric
from resattn.optim.lr_scheduler import Progress as Progress

Tensors = tuple[NDArray, ...]
Targets = Any  # Tensors, or a dict of NDArrays
Network = Callable[..., Any]


@dataclass(frozen=True)
class Batch:
    """The net is called with `inputs`; the loss and the metrics get `targets`. All are on the worker's device."""

    inputs: Tensors
    targets: Targets


Loss = Callable[[Tensors, Targets, Progress], NDArray]  # (outputs, targets, progress) -> one loss for each sample


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str  # starts the log's name
    net: Block
    loss: Loss
    metrics: Sequence[Metric]
    train_batches: Callable[[int, int], Iterable[Batch]]  # (epoch, first) -> this worker's, from number `first` on
    val_batches: Callable[[], Iterable[Batch]]  # this worker's shard
    batches_per_epoch: int  # the same for every worker
    batch_size: int
    val_loss: Loss | None = None  # where it differs from `loss`
    optimizer: Callable[[], Optimizer] | None = None  # in place of `--optimizer`
    schedule: Callable[[Progress], float] | None = None  # the factor on `--lr` for a step, in place of `--schedule`


def forward(net: Network, batch: Batch, dtype: str = "float32") -> Tensors:
    """The net's outputs as a tuple of float32 arrays."""
    inputs = (x.astype(dtype, copy=False) if x.dtype == np.float32 else x for x in batch.inputs)
    outputs = net(*inputs)
    return tuple(y.astype("float32", copy=False) for y in (outputs if isinstance(outputs, tuple | list) else [outputs]))


def infer(net: Network, images: NDArray, dtype: str = "float32") -> np.ndarray:
    """`forward` for a net of one input and one output, whose result is wanted now."""
    return forward(net, Batch((images,), ()), dtype)[0].asnumpy()


def with_mirror(network: Network) -> Network:
    """Test-time augmentation: the logits averaged with the mirror image's, and then the outputs for the image alone."""

    def run(images: NDArray) -> tuple[NDArray, ...]:
        plain, mirrored = (forward(network, Batch((each,), ()), images.dtype) for each in (images, images.flip(axis=3)))
        return (plain[0] + mirrored[0]) / 2, *plain

    return run
