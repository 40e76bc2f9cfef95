"""Masks that point at the object, and a small net around one.

The paper's masks have one channel for each of the trunk's. The next layer can use a channel that is suppressed on the
object as well as one that is amplified there, so their mean over the channels shows little. A mask points when it has
one channel and a fixed sum, and is followed by average pooling: then the net can emphasise a position only by giving
it more weight than the others.
"""

from collections.abc import Sequence
from typing import Any

from mxnet.gluon import Block, HybridBlock, Parameter, nn

from resattn.net.attention_net import Classifier
from resattn.net.graph.blocks import walk
from resattn.net.units import Tensor, chain, convolution

_CHANNELS = (16, 32, 64)
_MASK_CHANNELS = 16


class PointingMask(HybridBlock):
    """A softmax over the positions, scaled to a mean of 1. It starts as exactly 1 everywhere."""

    def __init__(self) -> None:
        super().__init__()
        score = nn.Conv2D(1, 3, padding=1, use_bias=False, weight_initializer="zeros")
        # Standardised over the image, so that neither the features' scale nor the batch matters.
        self.body = chain(convolution(_MASK_CHANNELS), nn.InstanceNorm(), nn.Activation("relu"), score)

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        scores = self.body(x)
        weights = F.exp(F.broadcast_sub(scores, F.stop_gradient(F.max(scores, axis=(2, 3), keepdims=True))))
        return F.broadcast_div(weights, F.mean(weights, axis=(2, 3), keepdims=True))


class Pointing(HybridBlock):
    """mask(x) * x"""

    def __init__(self) -> None:
        super().__init__()
        self.mask = PointingMask()

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return F.broadcast_mul(self.mask(x), x)


def add_masks(stages: Sequence[nn.HybridSequential], count: int, kind: type[Pointing] = Pointing) -> None:
    """Append a mask to each of the last `count` stages. The other layers keep the names of the published weights."""
    for stage in stages[len(stages) - count :]:
        stage.add(kind())


def parameters_of_masks(net: Block) -> set[Parameter]:
    masks = (block for block in walk(net) if isinstance(block, PointingMask))
    return {parameter for mask in masks for parameter in mask.collect_params().values()}


def get_attention_pointer(classes: int = 10, width: float = 1.0, masks: bool = True) -> Classifier:
    """The receptive field is 26 x 26 pixels. With a much larger one, the mask could peak beside the object."""
    first, second, third = (max(8, 8 * round(channels * width / 8)) for channels in _CHANNELS)
    features = chain(nn.Conv2D(first, 4, 2, 1, use_bias=False), *_norm_gelu())
    features.add(convolution(second, 3), nn.MaxPool2D(2, 2, ceil_mode=True), *_norm_gelu())
    features.add(convolution(third, 3), *_norm_gelu(), convolution(third, 3), *_norm_gelu())
    features.add(Pointing() if masks else chain(), nn.GlobalAvgPool2D(), nn.BatchNorm(momentum=0.8))
    return Classifier(features, nn.Dense(classes))


def _norm_gelu() -> list[HybridBlock]:
    return [nn.BatchNorm(momentum=0.8), nn.GELU()]  # in a short run the statistics must keep up
