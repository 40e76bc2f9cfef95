"""A run that only fits its heads on frozen features: `--probe X --epochs 0`."""

from collections.abc import Iterator
from dataclasses import replace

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
from resattn.model.spec import ModelSpec
from resattn.training.probes.features import Features
from resattn.training.probes.frozen_heads import FrozenHeads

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
    """The backbone stays as it is, so validation passes its cached features through the heads alone."""
    features = Features(task.net, spec.architecture, loader, cluster, config.fused)  # float32, as `predict` is
    own = shard(len(val_split), cluster.rank, cluster.size)

    def batches() -> Iterator[Batch]:
        heads = FrozenHeads.of(task.net)
        for start in own[::_FEATURES_AT_A_TIME]:
            part = val_split.subset(np.arange(start, min(start + _FEATURES_AT_A_TIME, own.stop)))
            logits, targets = heads.logits(features, part), spec.objective.targets(part.labels)
            yield Batch((from_numpy(logits, cluster.device),), (from_numpy(targets, cluster.device),))

    return train_task(replace(task, val_batches=batches), config, cluster, initialize, info, lambda logits: logits)
