"""What a run's checkpoints and log record beside the weights and the options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from mxnet.gluon import HybridBlock

from resattn.loop.run_code import RunCode
from resattn.net.graph.further_outputs import WithLossOutputs
from resattn.objectives.metric import Metric


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    # For each checkpoint.
    metadata: dict[str, Any] = field(default_factory=dict)  # goes into its JSON
    files: dict[str, bytes] = field(default_factory=dict)
    # For telling runs apart. These must be equal on resuming.
    fingerprints: dict[str, Any] = field(default_factory=dict)  # and on all workers
    checksums: Callable[[], dict[str, str]] = dict  # slow, so they are computed while the run goes on
    code: RunCode = field(default_factory=RunCode)
    # For the log and TensorBoard.
    notes: Sequence[str] = ()
    sample_images: Callable[[], np.ndarray] | None = None  # called after the first step
    resume_command: str = ""  # what a stopped run advises, where adding --resume to its own command would not do
    # For the loop.
    is_stochastic: bool = True  # the net has dropout or the like, so MXNet is reseeded at each step
    tta: bool = False  # the closing lines also give the score with test-time augmentation
    # These run in place of the task's net, on its parameters, and give further outputs after its one.
    training_net: WithLossOutputs | None = None  # for the loss alone
    validation_net: HybridBlock | None = None  # for `val_metrics`
    val_metrics: Sequence[Metric] = ()  # logged after the task's
