"""Residual Attention Networks (Wang et al., arXiv 1704.06904), for CIFAR and for ImageNet."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mxnet.gluon import HybridBlock, nn

from resattn.base.errors import NetError
from resattn.base.temporary import temporary_folder
from resattn.net.attention import AttentionFactory, MaskFactory, attention_module
from resattn.net.graph.blocks import named_parameters
from resattn.net.names_2019 import under_our_names
from resattn.net.params import dump_arrays, parse_arrays
from resattn.net.units import Tensor, chain, convolution, norm_relu, scaled, transition, units
from resattn.net.variant import RECOMMENDED, Variant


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


class AttentionNet(Classifier):
    """For photos of about 224 x 224. `width` multiplies all channels; `gluon` is Gluon's `prefix` and `params`.

    `mask(channels, levels)` builds a mask branch of your own for each module. `attention(trunk, channels, levels)`
    builds the whole block around each module's trunk. examples/own_attention.py shows both.
    """

    CHANNELS: tuple[int, ...] = (256, 512, 1024, 2048)  # of the three stages, and of any units after them
    CLOSING_UNITS = 0  # after each stage's modules

    def __init__(
        self,
        classes: int,
        modules: Sequence[int],
        p: int,
        t: int,
        r: int,
        width: float = 1.0,
        variant: Variant = RECOMMENDED,
        *,
        mask: MaskFactory | None = None,
        attention: AttentionFactory | None = None,
        **gluon: Any,
    ) -> None:
        HybridBlock.__init__(self, **gluon)  # the layers come after, to be named within this block's scope
        if len(modules) != len(_MASK_LEVELS):
            raise NetError(f"an attention net has three stages, so modules cannot be {modules}")
        channels, unit = [scaled(count, width) for count in self.CHANNELS], variant.unit
        with self.name_scope():
            self.features = chain(*self._stem(width))
            for stage, stride, levels, count in zip(channels[:3], (1, 2, 2), _MASK_LEVELS, modules, strict=True):
                self.features.add(transition(stage, stride, unit))
                for _ in range(count):
                    self.features.add(attention_module(stage, levels, p, t, r, variant, mask, attention))
                self.features.add(*units(stage, self.CLOSING_UNITS, unit))
            for tail in channels[3:]:
                self.features.add(transition(tail, 2, unit), units(tail, 2, unit))
            if unit != "post-activation":  # which ends with its own BatchNorm and ReLU
                self.features.add(*norm_relu())
            self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes)

    def load_parameters(self, filename: str | Path, *args: Any, **kwargs: Any) -> None:
        """As Gluon's, but also from a file with the names of 2019, and from one saved on any device."""
        arrays = parse_arrays(Path(filename).read_bytes(), str(filename))
        with temporary_folder() as folder:
            renamed = folder / Path(filename).name
            renamed.write_bytes(dump_arrays(under_our_names(arrays)))
            super().load_parameters(str(renamed), *args, **kwargs)

    @staticmethod
    def _stem(width: float) -> list[HybridBlock]:
        return [convolution(scaled(64, width), 7, 2), *norm_relu(), nn.MaxPool2D(3, 2, 1)]


class AttentionNetCifar(AttentionNet):
    """For images of about 32 x 32."""

    CHANNELS = (128, 256, 512, 1024)

    @staticmethod
    def _stem(width: float) -> list[HybridBlock]:
        return [convolution(scaled(32, width), 3), *norm_relu()]


class AttentionNetSmall(AttentionNet):
    """The paper's own CIFAR nets: a pre-activation ResNet's three stages, each with two units around its modules."""

    CHANNELS = (64, 128, 256)
    CLOSING_UNITS = 1

    @staticmethod
    def _stem(width: float) -> list[HybridBlock]:
        return [convolution(scaled(16, width), 3)]


def get_attention_small(
    classes: int = 10, num_layers: int = 56, width: float = 1.0, variant: Variant = RECOMMENDED, **keywords: Any
) -> AttentionNet:
    """`--model attention_small`. `keywords` are `mask`, `attention`, `prefix` and `params`: see `AttentionNet`."""
    p, t, r, modules = _depth(num_layers)
    return AttentionNetSmall(classes, [sum(modules) // 3] * 3, p, t, r, width, variant, **keywords)


def get_attention_cifar(
    classes: int = 10, num_layers: int = 56, width: float = 1.0, variant: Variant = RECOMMENDED, **keywords: Any
) -> AttentionNet:
    """`--model attention --form cifar`. `keywords` are `mask`, `attention`, `prefix` and `params`."""
    p, t, r, modules = _depth(num_layers)
    return AttentionNetCifar(classes, modules, p, t, r, width, variant, **keywords)


def get_attention_net(
    classes: int = 1000, num_layers: int = 56, width: float = 1.0, variant: Variant = RECOMMENDED, **keywords: Any
) -> AttentionNet:
    """`--model attention --form imagenet`. `keywords` are `mask`, `attention`, `prefix` and `params`."""
    p, t, r, modules = _depth(num_layers)
    return AttentionNet(classes, modules, p, t, r, width, variant, **keywords)


attention_net56 = partial(get_attention_net, num_layers=56)
attention_net92 = partial(get_attention_net, num_layers=92)
attention_net128 = partial(get_attention_net, num_layers=128)
attention_net164 = partial(get_attention_net, num_layers=164)
attention_net236 = partial(get_attention_net, num_layers=236)
attention_net452 = partial(get_attention_net, num_layers=452)


def recognise(arrays: dict[str, np.ndarray]) -> tuple[int, bool, dict[str, Any]] | None:
    """The attention net that has these weights, as (classes, whether it is for photos, depth and width)."""
    if "features.0.weight" not in arrays or np.ndim(arrays.get("output.weight", 0)) != 2:
        return None
    (classes, tail), photo = arrays["output.weight"].shape, arrays["features.0.weight"].shape[2:] == (7, 7)
    width = tail / (AttentionNet if photo else AttentionNetCifar).CHANNELS[-1]
    masks = sum(name.endswith(".mask.1.gamma") for name in arrays)
    for num_layers in (number for number, depth in DEPTHS.items() if sum(depth.modules) == masks):
        net = (get_attention_net if photo else get_attention_cifar)(classes, num_layers, width)
        shapes = {name: parameter.shape for name, parameter in named_parameters(net).items()}
        # Until the net has seen an image, some of its shapes hold 0.
        if shapes.keys() == arrays.keys() and all(shapes[name][0] in (0, len(arrays[name])) for name in shapes):
            return classes, photo, {"num_layers": num_layers, "width": width}
    return None


def _depth(num_layers: int) -> Depth:
    if num_layers not in DEPTHS:
        raise NetError(f"there is no Attention-{num_layers}; the depths are {', '.join(map(str, DEPTHS))}")
    return DEPTHS[num_layers]
