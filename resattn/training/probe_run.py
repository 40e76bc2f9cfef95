"""A run that only fits a linear probe: `--probe X --epochs 0`."""

from collections.abc import Iterator
from dataclasses import replace

import mxnet as mx
import numpy as np

from resattn.config.train_config import Config
from resattn.data.loader import DaliLoader
from resattn.data.sampling import shard
from resattn.data.split import Split
from resattn.data.to_ndarray import from_numpy
from resattn.distributed.cluster import Cluster
from resattn.loop.run import Initializer, Result, train_task
from resattn.loop.run_info import RunInfo
from resattn.loop.task import Batch, Task
from resattn.training.features import Features
from resattn.training.model_spec import ModelSpec
from resattn.training.probe import dense_head

_FEATURES_AT_A_TIME = 2048


def train_probe(
    task: Task,
    config: Config,
    cluster: Cluster,
    info: RunInfo,
    initialize: Initializer,
    spec: ModelSpec,
    loader: DaliLoader,
    val_split: Split,
) -> Result:
    """The backbone stays as it is, so validation passes its cached features through the head alone."""
    features = Features(task.net, spec.architecture, loader, cluster, config.fused)  # float32, as `predict` is
    head, own = dense_head(task.net), shard(len(val_split), cluster.rank, cluster.size)

    def batches() -> Iterator[Batch]:
        for start in own[::_FEATURES_AT_A_TIME]:
            part = val_split.subset(np.arange(start, min(start + _FEATURES_AT_A_TIME, own.stop)))
            inputs, targets = features.of(part), spec.objective.targets(part.labels)
            yield Batch((from_numpy(inputs, cluster.device),), (from_numpy(targets, cluster.device),))

    def through_head(inputs: mx.nd.NDArray) -> mx.nd.NDArray:
        arrays = [parameter.data() for parameter in head]
        return mx.nd.FullyConnected(inputs, *arrays, num_hidden=spec.objective.outputs, no_bias=len(arrays) == 1)

    return train_task(replace(task, val_batches=batches), config, cluster, initialize, info, through_head)
