"""Grad-CAM (Selvaraju et al., arXiv 1610.02391) for any net, by cutting its graph at the last maps."""

from collections.abc import Callable
from dataclasses import replace

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock
from mxnet.ndarray import NDArray

from resattn.errors import EngineError
from resattn.net.compile import compile_net
from resattn.net.feature_maps import last_feature_maps
from resattn.net.graph import subnet
from resattn.net.nodes import INPUT, Graph, Node, Port, trace


class GradCam:
    """Only the head is recorded and differentiated, so a map costs little more than a prediction."""

    def __init__(self, net: HybridBlock, size: tuple[int, int]) -> None:
        graph = trace(net)
        self._layouts = last_feature_maps(graph, size)
        if not self._layouts:
            raise EngineError("this net sees one pixel, so there is no map to draw")
        ports, head = _cut(graph, list(self._layouts))
        self._body = compile_net(subnet(net, Graph(graph.nodes, ports)))
        self._head = compile_net(subnet(net, head, list(map(_name_of, ports))))

    def __call__(self, images: NDArray, choose: Callable[[np.ndarray], list[int]]) -> list[np.ndarray]:
        """For each last map, what a position adds to an output: [images, height, width]. `choose` gets the logits."""
        found = self._body(images)
        flows = [each.copy() for each in (found if isinstance(found, list) else [found])]
        maps = flows[: len(self._layouts)]
        for each in maps:
            each.attach_grad()
        # oneDNN's gradients are wrong outside train mode, so the head's own operators are set to predict.
        with mx.autograd.record(train_mode=True):
            logits = self._head(*flows)
        logits.backward(mx.nd.array(choose(logits.asnumpy()), logits.context).one_hot(logits.shape[1]))
        return [
            np.einsum("nchw,nc->nhw", own.as_maps(each.asnumpy()), own.as_maps(each.grad.asnumpy()).mean(axis=(2, 3)))
            for own, each in zip(self._layouts.values(), maps, strict=True)
        ]


def _cut(graph: Graph, maps: list[Port]) -> tuple[list[Port], Graph]:
    """The head, which is all that depends on the maps, and what flows into it: first the maps themselves."""
    inside: set[int] = set()
    for number, node in enumerate(graph.nodes):
        if any(at in maps or at[0] in inside for at in node.inputs):
            inside.add(number)
    read = [at for number in sorted(inside) for at in graph.nodes[number].inputs if at[0] not in inside]
    ports = list(dict.fromkeys([*maps, *(at for at in read if not _is_parameter(graph.nodes[at[0]]))]))

    def moved(at: Port) -> Port:
        return (ports.index(at), 0) if at in ports else (at[0] + len(ports), at[1])

    nodes = [Node("null", _name_of(port), {}, []) for port in ports]
    nodes += [replace(_predicting(node), inputs=list(map(moved, node.inputs))) for node in graph.nodes]
    return ports, Graph(nodes, list(map(moved, graph.outputs)))


def _predicting(node: Node) -> Node:
    """The operator as it is in validation, even in train mode."""
    if "BatchNorm" in node.op:
        return replace(node, attrs=node.attrs | {"use_global_stats": "True"})
    if node.op == "Dropout":
        return replace(node, op="_copy", attrs={})
    if node.op == "RNN":
        return replace(node, attrs=node.attrs | {"p": "0"})
    if node.attrs.get("act_type") == "rrelu":
        slope = (node.get("lower_bound", 0.125) + node.get("upper_bound", 0.334)) / 2
        return replace(node, attrs={"act_type": "leaky", "slope": str(slope)})
    return node


def _is_parameter(node: Node) -> bool:
    return node.op == "null" and node.name != INPUT


def _name_of(port: Port) -> str:
    return "cut_{}_{}".format(*port)
