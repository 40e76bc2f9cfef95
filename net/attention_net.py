"""Residual Attention Networks (Wang et al., arXiv 1704.06904), for CIFAR and for ImageNet."""

from typing import Any, NamedTuple

from mxnet.gluon import HybridBlock, nn

from net.attention import attention_module
from net.errors import NetError
from net.units import Tensor, chain, convolution, norm_relu, scaled, transition, units


class Depth(NamedTuple):
    p: int  # units before and after each module's branches
    t: int  # units in the trunk
    r: int  # units between the mask's poolings
    modules: tuple[int, int, int]  # in each stage


DEPTHS = {
    56: Depth(1, 2, 1, (1, 1, 1)),
    92: Depth(1, 2, 1, (1, 2, 3)),
    128: Depth(1, 2, 1, (3, 3, 3)),
    164: Depth(1, 2, 1, (4, 4, 4)),
    236: Depth(1, 2, 1, (6, 6, 6)),
    452: Depth(2, 4, 3, (6, 6, 6)),
}
_MASK_LEVELS = (3, 2, 1)


class Classifier(HybridBlock):
    """`features`, then `output`, as in Gluon's zoo."""

    def __init__(self, features: HybridBlock, output: HybridBlock) -> None:
        super().__init__()
        self.features = features
        self.output = output

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return self.output(self.features(x))


def get_attention_cifar(classes: int = 10, num_layers: int = 56, width: float = 1.0) -> Classifier:
    """For images of about 32 x 32. `width` multiplies all channels."""
    stem = [convolution(scaled(32, width), 3), *norm_relu()]
    return _build(stem, (128, 256, 512, 1024), classes, num_layers, width)


def get_attention_net(classes: int = 1000, num_layers: int = 56, width: float = 1.0) -> Classifier:
    """For photos of about 224 x 224. `width` multiplies all channels."""
    stem = [convolution(scaled(64, width), 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1)]
    return _build(stem, (256, 512, 1024, 2048), classes, num_layers, width)


def _build(
    stem: list[HybridBlock], channels: tuple[int, ...], classes: int, num_layers: int, width: float
) -> Classifier:
    if num_layers not in DEPTHS:
        raise NetError(f"there is no Attention-{num_layers}; the depths are {', '.join(map(str, DEPTHS))}")
    p, t, r, modules = DEPTHS[num_layers]
    *stages, tail = (scaled(count, width) for count in channels)
    features = chain(*stem)
    for stage, stride, levels, count in zip(stages, (1, 2, 2), _MASK_LEVELS, modules, strict=True):
        features.add(transition(stage, stride), *(attention_module(stage, levels, p, t, r) for _ in range(count)))
    features.add(transition(tail, 2), units(tail, 2), *norm_relu(), nn.GlobalAvgPool2D())
    return Classifier(features, nn.Dense(classes))
