"""How large a net is, and how much it computes, from its graph alone."""

from math import prod
from typing import NamedTuple

from mxnet.gluon import HybridBlock

from resattn.net.graph.nodes import trace


class Cost(NamedTuple):
    parameters: int  # those that learn
    macs: int  # the multiply-adds of one image's convolutions and matrix products


def cost_of(net: HybridBlock, size: tuple[int, int]) -> Cost:
    graph = trace(net)
    shapes = graph.shapes((1, 3, *size))
    learning = {name for name, parameter in net.collect_params().items() if parameter.grad_req != "null"}
    parameters = macs = 0
    for number, node in enumerate(graph.nodes):
        if node.name in learning:
            parameters += prod(shapes[number, 0])
        elif node.op in ("Convolution", "FullyConnected"):
            macs += prod(shapes[number, 0]) * prod(shapes[node.inputs[1]][1:])
        elif node.op == "batch_dot":
            macs += prod(shapes[number, 0]) * shapes[node.inputs[0]][-1]
    return Cost(parameters, macs)
