"""A classifier rebuilt from its checkpoint alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock

from data.loader import Loader
from engine.classify.metrics import predicted_classes, softmax
from engine.classify.model import Description
from engine.config.classifier import Config
from engine.loop.task import Network
from engine.record.checkpoint import WEIGHTS, Checkpoint, find_checkpoint, read_checkpoint
from engine.record.params import load_parameters
from net.fused.rewrite import fuse


@dataclass(frozen=True)
class Guess:
    name: str
    value: float  # a probability or, from a regressor, its output


class TrainedModel:
    """`name` is a run's folder, which means its best checkpoint, or one checkpoint."""

    def __init__(self, name: str | Path, device: mx.Context) -> None:
        self.checkpoint: Checkpoint = read_checkpoint(find_checkpoint(name))
        self.description = Description.of(self.checkpoint)
        self.config = Config(**self.checkpoint.info["options"])
        self.device = device
        self.net = self.build()

    def build(self) -> HybridBlock:
        net = self.description.architecture.build(self.description.view.size, self.device)
        load_parameters(net, self.checkpoint.files[WEIGHTS])
        return net

    @cached_property
    def dtype(self) -> str:
        return "float16" if self.config.float16 and self.device.device_type == "gpu" else "float32"

    @cached_property
    def network(self) -> Network:
        """The net as validation ran it, so that its figures repeat to the last digit."""
        self.net.cast(self.dtype)
        network = fuse(self.net) if self.config.fused and self.device.device_type == "cpu" else self.net
        self.net.hybridize(static_alloc=True, static_shape=True)
        return network

    def batch(self, encoded: Sequence[bytes]) -> mx.nd.NDArray:
        return next(Loader(self.description.view, len(encoded), self.device).images(encoded))

    def predict(self, encoded: Sequence[bytes], top: int) -> list[list[Guess]]:
        scores = self.network(self.batch(encoded).astype(self.dtype)).asnumpy().astype(np.float32)
        names = self.description.classes
        if self.config.is_regression:
            return [
                [Guess(names[k], float(y))]
                for k, y in zip(predicted_classes(scores, len(names)), scores[:, 0], strict=True)
            ]
        return [
            [Guess(names[k], float(row[k])) for k in np.argsort(-row, kind="stable")[:top]] for row in softmax(scores)
        ]
