"""The loss in training, built in or the user's own, with label smoothing and class weights."""

from dataclasses import dataclass

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.data.split import Split
from resattn.data.to_ndarray import from_numpy
from resattn.distributed.cluster import Cluster
from resattn.loop.task import Progress, Tensors
from resattn.objectives.criterion import Criterion
from resattn.training.own_loss import OwnLoss
from resattn.training.train_batches import ClassWeights, balancing_weights


@dataclass(frozen=True)
class TrainingLoss:
    """With class `weights`, the loss is divided by the summed weights of all workers' batches."""

    objective: Criterion
    cluster: Cluster
    label_smoothing: float = 0.0
    weights: ClassWeights | None = None
    function: OwnLoss | None = None  # the user's own, in place of the objective's

    def __call__(self, outputs: Tensors, targets: Tensors, progress: Progress) -> NDArray:
        logits, (plain,) = outputs[0], targets
        with mx.autograd.pause():
            weighted = self._weighted(plain, self.weights(progress.epoch)) if self.weights else plain
            smoothed = self.objective.smooth(plain, self.label_smoothing) if self.function else None
        if not self.function:
            return self.objective.losses_of(logits, weighted, self.label_smoothing)
        losses = self.function(outputs, smoothed)
        return losses * weighted.sum(axis=1) if self.weights else losses

    def _weighted(self, targets: NDArray, weights: np.ndarray) -> NDArray:
        targets = targets * from_numpy(weights[None], targets.context)
        return targets * (len(targets) * self.cluster.size) / self.cluster.sum("loss_weights", targets.sum())


def build_loss(
    config: Config, objective: Criterion, split: Split, cluster: Cluster, label_smoothing: float
) -> TrainingLoss:
    """The loss that `--loss` names. The built-in ones are each objective's `losses_of`, in resattn/objectives/."""
    function = OwnLoss(part) if (part := config.own("loss")) else None
    if function and not objective.is_known(split.labels).all():
        raise EngineError(f"--loss {config.loss}: {config.data} has unknown tags, which only built-in losses skip")
    return TrainingLoss(objective, cluster, label_smoothing, loss_weights(config, objective, split), function)


def loss_weights(config: Config, objective: Criterion, split: Split) -> ClassWeights | None:
    if config.class_weights:
        return lambda epoch: np.array(config.class_weights)
    return balancing_weights(config.loss_weighting, config.balance_decay, split, len(objective.names))


def probe_weights(config: Config, objective: Criterion, split: Split) -> np.ndarray | None:
    """A linear probe weighs the classes as the first epoch does."""
    weights = loss_weights(config, objective, split)
    return weights(0) if weights else None
