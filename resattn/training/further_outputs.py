"""What a run takes from its net beside the logits: outputs for the user's loss, and `--log-masks`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from mxnet.gluon import HybridBlock

from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.loop.run_info import RunInfo
from resattn.net.graph.blocks import parameter_paths
from resattn.net.graph.further_outputs import LogitsOnly, WithLossOutputs, WithMaskMoments, whole_of
from resattn.net.graph.masks import find_masks
from resattn.net.graph.nodes import trace
from resattn.objectives.metric import Arrays, Metric
from resattn.training.own_loss import OwnLoss

_UNUSED = "The net's further outputs are not used, since only a --loss of your own takes them"


def with_further_outputs(info: RunInfo, config: Config, net: HybridBlock, size: tuple[int, int]) -> RunInfo:
    loss = config.own("loss")
    takes_masks = bool(loss and OwnLoss(loss).takes_masks(len(trace(whole_of(net)).outputs)))
    if takes_masks:
        _count_stages(config, net, size, f"--loss {config.loss} takes masks")
    if takes_masks or isinstance(net, LogitsOnly):
        notes = info.notes if loss else [*info.notes, _UNUSED]
        info = replace(info, training_net=WithLossOutputs(net, size, takes_masks), notes=notes)
    if config.log_masks:
        metrics = [
            Metric(f"mask{stage + 1}_{name}", partial(measure, stage), higher_is_better=None)
            for stage in range(_count_stages(config, net, size, "--log-masks needs masks"))
            for name, measure in (("mean", _mean), ("std", _std))
        ]
        info = replace(info, validation_net=WithMaskMoments(net, size), val_metrics=metrics)
    return info


def _count_stages(config: Config, net: HybridBlock, size: tuple[int, int], need: str) -> int:
    if not (stages := find_masks(trace(net), parameter_paths(net), size)):
        raise EngineError(
            f"{need}, and --model {config.model}{'' if config.net_options['masks'] else ' --masks 0'} has none"
        )
    return len(stages)


def _mean(stage: int, outputs: Arrays, targets: Any) -> np.ndarray:
    return outputs[1 + 2 * stage].mean(axis=(1, 2, 3))


def _std(stage: int, outputs: Arrays, targets: Any) -> np.ndarray:
    """Within each image: the variance within the channels, plus that between them."""
    means, variances = outputs[1 + 2 * stage : 3 + 2 * stage]
    return np.sqrt(variances.mean(axis=(1, 2, 3)) + means.var(axis=(1, 2, 3)))
