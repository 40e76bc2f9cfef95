"""A small fixed problem for the programs beside this file. Each worker takes its share of every joined batch."""

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from resattn.library import Batch, Task
from resattn.objectives.classification import Classification
from resattn.training.loss import TrainingLoss


def _draw():
    # With this seed no two scores lie within rounding of each other, which would leave the AUC to the processor.
    random = np.random.default_rng(1)
    return random.normal(size=(6, 8, 3, 6, 6)), random.integers(0, 3, (6, 8)), random.normal(size=(11, 3, 6, 6))


IMAGES, LABELS, VAL_IMAGES = _draw()
VAL_LABELS = np.arange(11) % 3
OBJECTIVE = Classification(["a", "b", "c"], "cross-entropy")


def make_net(norm=False, dropout=False, seed=0):
    mx.random.seed(seed)
    net = nn.HybridSequential()
    for _ in range(2):
        net.add(nn.Conv2D(4, 3, use_bias=not norm), *[nn.BatchNorm()] * norm, nn.Activation("tanh"))
    net.add(*[nn.Dropout(0.5)] * dropout, nn.Dense(3))
    net.initialize(mx.init.Xavier())
    net(mx.nd.array(IMAGES[0]))
    return net


def make_task(net, cluster):
    def batch(images, labels):
        return Batch((mx.nd.array(images, cluster.device),), (mx.nd.array(np.eye(3)[labels], cluster.device),))

    net.collect_params().reset_ctx(cluster.device)
    mine = slice(cluster.rank, None, cluster.size)
    return Task(
        name="problem",
        net=net,
        loss=TrainingLoss(OBJECTIVE, cluster, weights=lambda epoch: np.array([1, 2, 5])),
        val_loss=TrainingLoss(OBJECTIVE, cluster),
        metrics=[OBJECTIVE.metric(name) for name in OBJECTIVE.metric_names],
        train_batches=lambda epoch, first: (
            batch(x[mine], y[mine]) for x, y in zip(IMAGES[first:], LABELS[first:], strict=True)
        ),
        val_batches=lambda: [batch(VAL_IMAGES[mine], VAL_LABELS[mine])],
        batches_per_epoch=len(IMAGES),
        batch_size=8 // cluster.size,
    )
