"""The attention module: a trunk branch, weighted by a soft mask branch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mxnet.gluon import HybridBlock, nn

from resattn.base.errors import NetError
from resattn.net.units import Tensor, chain, convolution, norm_relu, resize_like, units
from resattn.net.variant import RECOMMENDED, Combination, Unit, Variant

# `levels` is how often the paper's mask halves the feature map in this stage: 3, 2 or 1.
MaskFactory = Callable[[int, int], HybridBlock]  # (channels, levels)
AttentionFactory = Callable[[HybridBlock, int, int], HybridBlock]  # (trunk, channels, levels)

_EPSILON = 1e-5
_LOCAL_UNITS = 3  # as in the paper's comparison


class Hourglass(HybridBlock):
    """Downsamples the feature map `levels` times, then upsamples it to the input's size."""

    def __init__(self, channels: int, levels: int, r: int, unit: Unit = "bottleneck") -> None:
        super().__init__()
        self.down = chain(nn.MaxPool2D(3, 2, 1), units(channels, r, unit))
        self.inner = Hourglass(channels, levels - 1, r, unit) if levels > 1 else None
        self.skip = units(channels, 1, unit) if levels > 1 else None
        self.up = units(channels, r, unit)

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        small = self.down(x)
        if self.inner is not None and self.skip is not None:
            small = self.inner(small) + self.skip(small)
        return resize_like(F, self.up(small), x)


class Attention(HybridBlock):
    """(1 + mask(x)) * trunk(x), or with `combine="naive"` mask(x) * trunk(x).

    With `broadcast`, the mask may have one channel or one position. `resattn masks` finds the child `mask` by name.
    """

    def __init__(
        self, trunk: HybridBlock, mask: HybridBlock, combine: Combination = "residual", broadcast: bool = False
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.mask = mask
        self.combine = combine
        self.broadcast = broadcast

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        mask = self.mask(x)
        weights = 1 + mask if self.combine == "residual" else mask
        return F.broadcast_mul(weights, self.trunk(x)) if self.broadcast else weights * self.trunk(x)


class ChannelActivation(HybridBlock):
    """L2 normalisation over the channels at each position. The values keep their signs."""

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return F.L2Normalization(x, eps=_EPSILON, mode="channel")


class SpatialActivation(HybridBlock):
    """The sigmoid of each channel, standardised over the positions of its own image."""

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        mean = partial(F.Pooling, kernel=(1, 1), global_pool=True, pool_type="avg")
        centred = F.broadcast_sub(x, mean(x))
        return F.Activation(F.broadcast_div(centred, F.sqrt(mean(centred * centred) + _EPSILON)), "sigmoid")


_ACTIVATIONS: dict[str, Callable[[], HybridBlock]] = {
    "mixed": partial(nn.Activation, "sigmoid"),
    "channel": ChannelActivation,
    "spatial": SpatialActivation,
}


def soft_mask(channels: int, levels: int, r: int = 1, variant: Variant = RECOMMENDED) -> nn.HybridSequential:
    """The paper's mask branch. `r` is the number of residual units between two poolings."""
    is_local = variant.mask_shape == "local"
    return chain(
        units(channels, _LOCAL_UNITS, variant.unit) if is_local else Hourglass(channels, levels, r, variant.unit),
        *norm_relu(),
        convolution(channels),
        *norm_relu(),
        convolution(channels),
        _ACTIVATIONS[variant.mask_activation](),
    )


class AttentionModule(nn.HybridSequential):
    """Three blocks: p residual units, the trunk with its mask (if the net has masks), and p more units."""


def attention_module(
    channels: int,
    levels: int,
    p: int,
    t: int,
    r: int,
    variant: Variant = RECOMMENDED,
    mask: MaskFactory | None = None,
    attention: AttentionFactory | None = None,
) -> AttentionModule:
    """`mask` replaces the paper's mask branch. `attention` replaces that and the way it is combined with the trunk."""
    _refuse_unused(variant, mask, attention)
    before, trunk, after = (units(channels, count, variant.unit) for count in (p, t, p))
    if attention is not None:
        middle = _CustomAttention(trunk, _require_block("attention", attention(trunk, channels, levels)))
    elif mask is not None:
        middle = Attention(trunk, _require_block("mask", mask(channels, levels)), variant.combine, broadcast=True)
    elif variant.masks:
        middle = Attention(trunk, soft_mask(channels, levels, r, variant), variant.combine)
    else:
        middle = _Unmasked(trunk)
    module = AttentionModule()
    module.add(before, middle, after)
    return module


def is_custom(block: HybridBlock) -> bool:
    """Whether `attention_module` made this block from its `mask` or `attention` argument."""
    return isinstance(block, _CustomAttention) or (isinstance(block, Attention) and block.broadcast)


class _Unmasked(HybridBlock):
    """Gives the trunk's parameters the names that they have beside a mask, so either net loads the other's weights."""

    def __init__(self, trunk: HybridBlock) -> None:
        super().__init__()
        self.trunk = trunk

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return self.trunk(x)


class _CustomAttention(HybridBlock):
    """Likewise for a user's block, under whatever name that holds the trunk."""

    def __init__(self, trunk: HybridBlock, block: HybridBlock) -> None:
        super().__init__()
        self.trunk = trunk
        self.block = block

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        return self.block(x)


def _refuse_unused(variant: Variant, mask: MaskFactory | None, attention: AttentionFactory | None) -> None:
    if mask is not None and attention is not None:
        raise NetError("mask= has no effect beside attention=, which builds its own mask; give one of them")
    if mask is not None and variant != replace(RECOMMENDED, unit=variant.unit, combine=variant.combine):
        raise NetError("beside mask=, a Variant may set only `unit` and `combine`")
    if attention is not None and variant != replace(RECOMMENDED, unit=variant.unit):
        raise NetError("beside attention=, a Variant may set only `unit`")


def _require_block(keyword: str, block: object) -> HybridBlock:
    if not isinstance(block, HybridBlock):
        raise NetError(f"the function given as {keyword}= returned a {type(block).__name__}, not a Gluon HybridBlock")
    return block
