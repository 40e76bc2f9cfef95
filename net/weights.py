"""Starting from other weights: a checkpoint of ours, or timm's ImageNet ResNets."""

import re
from dataclasses import dataclass
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet.gluon import Block

from net.blocks import head_of, named_parameters
from net.errors import NetError

PUBLISHED = {
    "resnet18_v1b": "timm/resnet18.a1_in1k",
    "resnet50_v1b": "timm/resnet50.a1_in1k",
}
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class Loaded:
    copied: list[str]
    fresh: list[str]  # in the net, and not in the file
    unused: list[str]  # in the file, with no place in the net

    def __str__(self) -> str:
        return f"loaded {len(self.copied)} tensors; new: {_some(self.fresh)}; not used: {_some(self.unused)}"


def load_matching(net: Block, arrays: dict[str, np.ndarray], origin: str, keep_head: bool) -> Loaded:
    """Copy every array whose name and shape fit. A new head starts at zero."""
    parameters = named_parameters(net)
    head = [] if keep_head else head_of(net)
    copied = [
        name
        for name, parameter in parameters.items()
        if name in arrays and arrays[name].shape == parameter.shape and parameter not in head
    ]
    if 2 * len(copied) < len(parameters):
        raise NetError(
            f"{origin}: only {len(copied)} of this net's {len(parameters)} tensors fit; it holds another net"
        )
    for name in copied:
        parameters[name].set_data(mx.nd.array(arrays[name], dtype=parameters[name].dtype))
    for parameter in head_of(net):
        if parameter not in map(parameters.get, copied):
            parameter.set_data(mx.nd.zeros(parameter.shape))  # a short run would not outgrow a random head's noise
    return Loaded(copied, [n for n in parameters if n not in copied], [n for n in arrays if n not in copied])


def read_pretrained(model: str, source: str) -> dict[str, np.ndarray]:
    """timm's weights under GluonCV's names. `source` is a file, a Hugging Face repository, or `auto`."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    if not re.fullmatch(r"resnet\d+_v1b", model):
        raise NetError(f"--pretrained has no weights for --model {model}; choose {', '.join(PUBLISHED)}")
    if source == "auto" and model not in PUBLISHED:
        raise NetError(f"--pretrained needs a file or repository for --model {model}")
    path = _fetch(PUBLISHED[model] if source == "auto" else source)
    try:
        arrays = load_file(path)
    except (SafetensorError, OSError) as error:
        raise NetError(f"{path}: not a whole .safetensors file: {error}") from error
    norms = {name.removesuffix(".running_mean") for name in arrays if name.endswith(".running_mean")}
    renamed = {}
    for name, array in arrays.items():
        layer, _, role = name.rpartition(".")
        if role != "num_batches_tracked":
            role = {"weight": "gamma", "bias": "beta"}.get(role, role) if layer in norms else role
            renamed[f"{layer}.{role}"] = array
    return renamed


def _fetch(source: str) -> Path:
    path = Path(source)
    if path.exists():
        return path / "model.safetensors" if path.is_dir() else path
    if not re.fullmatch(r"[\w-]+/[\w.-]+", source) or path.suffix == ".safetensors":
        raise NetError(f"{source}: no such file")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import logging

    logging.set_verbosity_error()
    try:
        return Path(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's client passes on those of its HTTP library
        cause = str(error).strip().partition("\n")[0]
        raise NetError(f"{source}: cannot fetch it ({cause}); give --pretrained its model.safetensors") from error


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "") or "none"
