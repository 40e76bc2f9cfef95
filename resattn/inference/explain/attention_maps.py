"""Each stage's attention mask, and the feature maps before and after it, read from the net's graph."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.inference.trained_model import TrainedModel
from resattn.loop.task import Batch, forward
from resattn.net.compile import compile_net
from resattn.net.graph.blocks import parameter_paths
from resattn.net.graph.masks import find_masks
from resattn.net.graph.nodes import Graph, trace
from resattn.net.graph.stored import subnet


@dataclass(frozen=True)
class StageMaps:
    """Means over the channels, each [images, height, width]."""

    before: np.ndarray  # the trunk's magnitude
    mask: np.ndarray
    after: np.ndarray


def attention_maps(model: TrainedModel, images: NDArray) -> list[StageMaps]:
    return mask_reader(model)(images)


def mask_reader(model: TrainedModel) -> Callable[[NDArray], list[StageMaps]]:
    """A function from images to the maps of each stage's last module. It runs on its own copy of the net."""
    net = model.build()
    graph = trace(net)
    by_stage = find_masks(graph, parameter_paths(net), model.spec.transform.size)
    if not by_stage:
        raise EngineError(
            f"{model.path}: this {model.spec.architecture.name} has no attention masks; `explain` serves any net"
        )
    network = compile_net(subnet(net, Graph(graph.nodes, [port for stage in by_stage for port in stage[-1]])))

    def read(images: NDArray) -> list[StageMaps]:
        outputs = forward(network, Batch((images,), ()))
        return [_stage_maps(*outputs[at : at + 3]) for at in range(0, len(outputs), 3)]

    return read


def _stage_maps(trunk: NDArray, mask: NDArray, product: NDArray) -> StageMaps:
    return StageMaps(*(each.mean(axis=1).asnumpy() for each in (trunk.abs(), mask, product.abs())))
