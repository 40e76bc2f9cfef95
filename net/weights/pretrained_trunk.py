"""Load ResNet-50's weights into an attention net's trunk, so that the net starts out computing what ResNet-50 does.

Without its masks, an attention net of post-activation units is a ResNet with more units in its first three stages.
The first units of each stage take ResNet-50's weights, and the spare ones start as identities. Each mask starts as
the constant sigmoid(0), and the neighbouring weights are rescaled to cancel that constant.
"""

from collections.abc import Iterator

from mxnet.gluon import Block, Parameter, nn

from resattn.net.attention import Attention, is_custom
from resattn.net.attention_net import AttentionNet
from resattn.net.graph.blocks import named_parameters, walk
from resattn.net.graph.internals import children_of, operator_options
from resattn.net.units import PostActivationBottleneck

# ResNet-50 has 3, 4, 6 and 3 units. Attention-56 has five places in each of the first three stages, so it omits one.
_RESNET_UNITS = (3, 4, 6, 3)
OMITTED_UNIT = "layer3.3"  # of the five candidates, its absence changed the logits least
NEUTRAL_MASK = 0.5
_SPARE_GAMMA, _MASK_GAMMA = 0.01, 0.1


def can_take_resnet(net: Block) -> bool:
    """Whether it has ResNet-50's stages and units, and no mask that we cannot set to a constant."""
    if not isinstance(net, AttentionNet) or len(_stages(net)) != len(_RESNET_UNITS):
        return False
    return not any(map(is_custom, walk(net)))


def resnet_names(net: AttentionNet) -> dict[Parameter, str]:
    """The name in ResNet-50 of each parameter that has a counterpart there."""
    blocks = {net.features[0]: "conv1", net.features[1]: "bn1", **_resnet_units(net), net.output: "fc"}
    return {
        parameter: f"{prefix}.{name}"
        for block, prefix in blocks.items()
        for name, parameter in named_parameters(block).items()
    }


def parameters_beyond_resnet(net: Block) -> set[Parameter]:
    """Those of the masks and the spare units. Empty for a net that cannot start from ResNet-50."""
    if not can_take_resnet(net):
        return set()
    return set(named_parameters(net).values()) - resnet_names(net).keys()


def neutralise_additions(net: AttentionNet) -> None:
    """Call this once, when the trunk has ResNet-50's weights and all else is freshly initialised."""
    pretrained = _resnet_units(net)
    for unit in walk(net):
        if isinstance(unit, PostActivationBottleneck) and unit not in pretrained:  # also those inside the masks
            _start_as_identity(unit)
    # The feature map is `scale` times ResNet-50's. ReLU commutes with that, so it passes along the shortcuts.
    scale = 1.0
    for block in _main_path(net.features):
        if isinstance(block, Attention):
            _start_as_constant(block.mask)
            scale *= 1 + NEUTRAL_MASK if block.combine == "residual" else NEUTRAL_MASK
        elif block.downsample is None:
            _multiply([block.conv1.weight], 1 / scale)
            _multiply([block.bn3.gamma, block.bn3.beta], scale)
        else:
            _multiply([block.conv1.weight, block.downsample[0].weight], 1 / scale)
            scale = 1.0


def _start_as_constant(mask: nn.HybridSequential) -> None:
    """The last convolution is zero, and the BatchNorm before it has a small gamma.

    timm's weights are several times as large as new ones, and so is the learning rate that suits them. The small
    gamma slows the mask down by as much.
    """
    *_, norm, _relu, convolution, _sigmoid = mask
    norm.gamma.data()[:] = _MASK_GAMMA
    convolution.weight.data()[:] = 0


def _start_as_identity(unit: PostActivationBottleneck) -> None:
    """The unit adds 0 to its input, and can learn from there whether BatchNorm is frozen or not.

    The usual gamma of 0 would stay 0 in a frozen BatchNorm, so the last convolution is zeroed instead. A live
    BatchNorm would then scale that convolution's first update up to gamma, so gamma is small. The running variance
    matches it, so that a frozen BatchNorm multiplies by 1.
    """
    unit.conv3.weight.data()[:] = 0
    unit.bn3.gamma.data()[:] = _SPARE_GAMMA
    unit.bn3.running_var.data()[:] = _SPARE_GAMMA**2 - operator_options(unit.bn3)["eps"]


def _multiply(parameters: list[Parameter], factor: float) -> None:
    for parameter in parameters:
        parameter.data()[:] *= factor


def _resnet_units(net: AttentionNet) -> dict[PostActivationBottleneck, str]:
    """The units that take ResNet-50's weights, with the names of their counterparts."""
    placed: dict[PostActivationBottleneck, str] = {}
    for stage, (units, count) in enumerate(zip(_stages(net), _RESNET_UNITS, strict=True), 1):
        names = [f"layer{stage}.{index}" for index in range(count)]
        if len(units) < count:
            names = [name for name in names if name != OMITTED_UNIT]
        placed.update(zip(units, names, strict=False))
    return placed


def _stages(net: AttentionNet) -> list[list[PostActivationBottleneck]]:
    """Each begins with a unit that projects its shortcut."""
    stages: list[list[PostActivationBottleneck]] = []
    for unit in _main_path(net.features):
        if isinstance(unit, PostActivationBottleneck):
            if unit.downsample is not None:
                stages.append([])
            stages[-1].append(unit)
    return stages


def _main_path(block: Block) -> Iterator[PostActivationBottleneck | Attention]:
    """The units outside the masks in the order in which they run, and each Attention after its trunk's units."""
    if isinstance(block, PostActivationBottleneck):
        yield block
    elif hasattr(block, "trunk"):
        yield from _main_path(block.trunk)
        if isinstance(block, Attention):
            yield block
    else:
        for child in children_of(block):
            yield from _main_path(child)
