"""A shallow residual attention net that learns small images in minutes on a CPU.

Its plan and its initialisation follow Keller Jordan's airbench (arXiv 2404.00498).
"""

from typing import Any

import numpy as np
from mxnet.gluon import Block, HybridBlock, nn

from resattn.net.attention import Attention
from resattn.net.attention_net import Classifier
from resattn.net.graph.blocks import walk
from resattn.net.units import Tensor, chain, convolution, resize_like

_PATCH = 2
_COMPONENTS = 8  # of a patch's 12; the others are mostly noise
_STAGES = (32, 96, 160)
_TAIL = 512


class _PooledMask(HybridBlock):
    """A one-level hourglass that does all its work at half the size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = [convolution(channels // 4), _norm(), nn.GELU()]
        self.body = chain(_halving(), *narrow, convolution(channels), _norm())

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return F.Activation(resize_like(F, self.body(x), x), "sigmoid")


class _Residual(HybridBlock):
    def __init__(self, branch: HybridBlock) -> None:
        super().__init__()
        self.branch = branch

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return x + self.branch(x)


def get_attention_mini(
    classes: int = 10,
    width: float = 1.0,
    masks: bool = True,
    output_scale: float = 1.0,
    fixed_stem: bool = False,
    residual_stages: int = 2,
) -> Classifier:
    """The first layer is meant for `whiten`, and with `fixed_stem` it does not learn.

    The last `residual_stages` of the three stages end in a residual unit. That of the first stage has no mask.
    """
    *stages, tail = (max(8, 8 * round(channels * width / 8)) for channels in (*_STAGES, _TAIL))
    features = chain(nn.Conv2D(2 * _COMPONENTS, _PATCH, use_bias=False), nn.Activation("relu"))
    features[0].weight.grad_req = "null" if fixed_stem else "write"
    for stage, channels in enumerate(stages):
        features.add(convolution(channels, 3), _halving(), _norm(), nn.GELU())
        if stage >= len(stages) - residual_stages:
            trunk = chain(convolution(channels, 3), _norm(), nn.GELU())
            features.add(_Residual(Attention(trunk, _PooledMask(channels)) if masks and stage else trunk))
    features.add(convolution(tail), nn.GlobalMaxPool2D(), _norm(), nn.GELU())
    features.add(nn.HybridLambda(lambda F, x: x * output_scale))
    return Classifier(features, nn.Dense(classes, use_bias=False))


def whiten(net: Classifier, images: np.ndarray) -> None:
    """Make the first layer decorrelate these images' patches. Each filter comes with its negative, for the ReLU."""
    windows = np.lib.stride_tricks.sliding_window_view(images, (1, 3, _PATCH, _PATCH))
    patches = windows.reshape(-1, 3 * _PATCH**2).astype(np.float64)
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / np.sqrt(variances + 5e-4)).T[::-1][:_COMPONENTS].reshape(-1, 3, _PATCH, _PATCH)
    net.features[0].weight.data()[:] = np.concatenate([filters, -filters]).astype(np.float32)


def start_as_identity(net: Block) -> None:
    """Let each 3 x 3 convolution pass its input on unchanged, as far as its channels go."""
    for layer in walk(net):
        if isinstance(layer, nn.Conv2D) and layer.weight.shape[2:] == (3, 3):
            filters = layer.weight.data().asnumpy()
            shared = np.arange(min(filters.shape[:2]))
            filters[shared] = 0
            filters[shared, shared, 1, 1] = 1
            layer.weight.data()[:] = filters


def _halving() -> nn.MaxPool2D:
    return nn.MaxPool2D(2, 2, ceil_mode=True)  # makes up for the row and column that the first layer removes


def _norm() -> nn.BatchNorm:
    # The next convolution absorbs any scale, and in a short run the statistics must keep up.
    return nn.BatchNorm(momentum=0.8, scale=False)
