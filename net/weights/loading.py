"""Starting a net from other weights."""

from dataclasses import dataclass, replace
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import Block, HybridBlock, Parameter

from resattn.base.errors import NetError
from resattn.net.architecture import Architecture
from resattn.net.attention_head import WithAttentionHead, without_attention_head
from resattn.net.attention_net import AttentionNet, recognise
from resattn.net.entry import PretrainedTransform
from resattn.net.graph.blocks import head_of, named_parameters
from resattn.net.graph.stored import has_linear_head
from resattn.net.names_2019 import under_our_names
from resattn.net.params import parse_arrays
from resattn.net.pointer import parameters_of_masks
from resattn.net.weights.pretrained import read_pretrained
from resattn.net.weights.pretrained_trunk import (
    OMITTED_UNIT,
    can_take_resnet,
    neutralise_additions,
    parameters_beyond_resnet,
    resnet_names,
)

# Published with some backbones, and not read by their classifiers either.
_NOT_FOR_CLASSIFYING = ("embeddings.mask_token", "pooler.dense.weight", "pooler.dense.bias")


@dataclass(frozen=True)
class Loaded:
    copied: list[str]
    fresh: list[str]  # in the net, and not in the file
    unused: list[str]  # in the file, with no place in the net

    def __str__(self) -> str:
        return f"loaded {len(self.copied)} tensors; new: {_some(self.fresh)}; not used: {_some(self.unused)}"


def load_matching(net: Block, arrays: dict[str, np.ndarray], origin: str, keep_head: bool) -> Loaded:
    """Copy every array whose name and shape fit. A new head starts at zero, if it can learn from there."""
    parameters, head = named_parameters(net), head_of(net)
    copied = _fitting(parameters, arrays, skip=[] if keep_head else head)
    if 2 * len(copied) < len(parameters) - len(head):
        raise NetError(
            f"{origin}: only {len(copied)} of this net's {len(parameters)} tensors fit; it holds another net"
        )
    _copy_and_reset_head(net, {name: parameters[name] for name in copied}, arrays)
    return Loaded(copied, [n for n in parameters if n not in copied], [n for n in arrays if n not in copied])


def load_pretrained(net: Block, arrays: dict[str, np.ndarray], origin: str, keep_head: bool) -> Loaded:
    """As `load_matching`, but the backbone must match tensor for tensor. Only the head and added masks may be new.

    An attention net takes ResNet-50's weights, and must be freshly initialised.
    """
    if isinstance(net, WithAttentionHead):
        loaded = load_pretrained(net.classifier, arrays, origin, keep_head)
        own = named_parameters(net).keys() - named_parameters(net.classifier).keys()
        return replace(loaded, fresh=[*loaded.fresh, *sorted(own)])
    if isinstance(net, AttentionNet):
        return _load_resnet_into_trunk(net, arrays, origin, keep_head)
    parameters = named_parameters(net)
    optional = {*head_of(net), *parameters_of_masks(net)}
    backbone = {name: parameter for name, parameter in parameters.items() if parameter not in optional}
    _require_backbone(backbone, arrays, {*parameters, *_NOT_FOR_CLASSIFYING}, origin)
    return load_matching(net, arrays, origin, keep_head)


def added_parameters(net: Block) -> set[Parameter]:
    """Those that published weights do not cover, apart from the linear head: masks, spare units, an attention head."""
    if isinstance(net, WithAttentionHead):
        return added_parameters(net.classifier) | set(net.attention_head.collect_params().values())
    return parameters_of_masks(net) | parameters_beyond_resnet(net)


def _load_resnet_into_trunk(net: AttentionNet, arrays: dict[str, np.ndarray], origin: str, keep_head: bool) -> Loaded:
    if not can_take_resnet(net):
        raise NetError(f"{origin}: ResNet-50's weights load only into post-activation units and the paper's masks")
    head = head_of(net)
    counterparts = {name: parameter for parameter, name in resnet_names(net).items()}
    backbone = {name: parameter for name, parameter in counterparts.items() if parameter not in head}
    omitted = [name for name in arrays if name.startswith(f"{OMITTED_UNIT}.")]
    _require_backbone(backbone, arrays, {*counterparts, *omitted}, origin)
    copied = {name: counterparts[name] for name in _fitting(counterparts, arrays, skip=[] if keep_head else head)}
    _copy_and_reset_head(net, copied, arrays)
    neutralise_additions(net)
    fresh = [name for name, parameter in named_parameters(net).items() if parameter not in copied.values()]
    return Loaded(list(copied), fresh, [name for name in arrays if name not in copied])


def _require_backbone(
    backbone: dict[str, Parameter], arrays: dict[str, np.ndarray], allowed: set[str], origin: str
) -> None:
    """Refuse arrays that do not fill the backbone, or that have a name outside `allowed`."""
    refusal = f"{origin}: these are the weights of another net"
    if missing := [name for name in backbone if name not in arrays]:
        raise NetError(f"{refusal}: they lack {_some(missing)}")
    for name, parameter in backbone.items():
        if arrays[name].shape != parameter.shape:
            raise NetError(f"{refusal}: their {name} has the shape {arrays[name].shape}, not {parameter.shape}")
    if unused := [name for name in arrays if name not in allowed]:
        raise NetError(f"{refusal}: this one has no place for {_some(unused)}")


def _fitting(parameters: dict[str, Parameter], arrays: dict[str, np.ndarray], skip: list[Parameter]) -> list[str]:
    return [
        name
        for name, parameter in parameters.items()
        if name in arrays and arrays[name].shape == parameter.shape and parameter not in skip
    ]


def _copy_and_reset_head(net: Block, parameters: dict[str, Parameter], arrays: dict[str, np.ndarray]) -> None:
    for name, parameter in parameters.items():
        parameter.set_data(mx.nd.array(arrays[name], dtype=parameter.dtype))
    new_head = set(head_of(net)) - set(parameters.values())
    if new_head and has_linear_head(without_attention_head(net)):
        for parameter in new_head:  # a short run would not outgrow a random head's noise
            parameter.set_data(mx.nd.zeros(parameter.shape, dtype=parameter.dtype))


def read_weights_file(path: str | Path) -> tuple[Architecture | None, dict[str, np.ndarray]]:
    """A file of `save_parameters`, ours or from 2019, and its net if that is an attention net."""
    try:
        arrays = under_our_names(parse_arrays(Path(path).read_bytes(), str(path)))
    except OSError as error:
        raise NetError(f"{path}: {error.strerror}") from error
    if any(name.startswith(("arg:", "aux:")) for name in arrays):
        raise NetError(f"{path}: this is an exported model; give a run, or a file that save_parameters wrote")
    form = recognise(arrays)
    return form and Architecture("attention", *form), arrays


def imagenet_classifier(
    model: str, source: str, device: mx.Context
) -> tuple[HybridBlock, PretrainedTransform, list[str]]:
    """A pretrained net with its own head, the preprocessing that it expects, and its classes."""
    from resattn.net.zoo.gluoncv_models import imagenet_classes

    pretrained, classes = read_pretrained(model, source), imagenet_classes()
    net = Architecture(model, len(classes), photo=True).build(pretrained.expected.size, device, blank=True)
    if load_pretrained(net, pretrained.arrays, source, keep_head=True).fresh:
        raise NetError(f"these weights of {model} have no head for ImageNet's classes; fine-tune them first")
    return net, pretrained.expected, classes


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "") or "none"
