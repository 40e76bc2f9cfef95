"""What the folders for timm and for PyTorch have in common."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from mxnet.gluon import Block
from safetensors.numpy import save

from resattn.base.outputs import mark
from resattn.data.transform import EvalTransform
from resattn.net.graph.blocks import named_parameters


@dataclass(frozen=True)
class ExportedFolder:
    """People publish these, so nothing that describes single training images may enter one."""

    files: dict[str, bytes]
    outdated: tuple[str, ...] = ()  # what an earlier export may have left there
    note: str = ""


def rgb_weights(net: Block, transform: EvalTransform) -> dict[str, np.ndarray]:
    """The net's weights for RGB input: a BGR net's first convolution is reversed."""
    arrays = {name: parameter.data().asnumpy() for name, parameter in named_parameters(net).items()}
    if transform.bgr:
        first = first_convolution(arrays)
        arrays[first] = arrays[first][:, ::-1]
    return arrays


def first_convolution(arrays: dict[str, np.ndarray]) -> str:
    return next(name for name, array in arrays.items() if array.ndim == 4 and array.shape[1] == 3)


def config_file(format: str, config: dict[str, Any]) -> bytes:
    return (json.dumps({"producer": mark("export"), "format": format, **config}, indent=2) + "\n").encode()


def weights_file(arrays: dict[str, np.ndarray]) -> bytes:
    """The weights carry no mark of ours, so they are known by their checksum, and never replaced once trained on."""
    return save({name: array.copy(order="C") for name, array in arrays.items()}, {"format": "pt"})
