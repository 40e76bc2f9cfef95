"""Grad-CAM (Selvaraju et al., arXiv 1610.02391) for any net, by cutting its graph at the last maps."""

from collections.abc import Callable
from dataclasses import replace

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.net.compile import compile_net
from resattn.net.graph.feature_maps import last_feature_maps
from resattn.net.graph.nodes import INPUT, Graph, Node, Port, trace
from resattn.net.graph.stored import subnet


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
        self._blank: list[np.ndarray] = []  # the last maps of an image with nothing in it

    def __call__(self, images: NDArray, choose: Callable[[np.ndarray], list[int]]) -> list[np.ndarray]:
        """For each last map, what a position adds to an output: [images, height, width]. `choose` gets the logits."""
        self._blank = self._blank or self._as_maps(self._flows(images[:1].zeros_like()))
        flows = self._flows(images)
        maps = flows[: len(self._layouts)]
        for each in maps:
            each.attach_grad()
        # oneDNN's gradients are wrong outside train mode, so the head's own operators are set to predict.
        with mx.autograd.record(train_mode=True):
            logits = self._head(*flows)
        logits.backward(mx.nd.array(choose(logits.asnumpy()), logits.context).one_hot(logits.shape[1]))
        gradients = self._as_maps([each.grad for each in maps])
        return [
            np.einsum("nchw,nc->nhw", own, gradient.mean(axis=(2, 3))) * _damping(own, blank)
            for own, gradient, blank in zip(self._as_maps(maps), gradients, self._blank, strict=True)
        ]

    def _flows(self, images: NDArray) -> list[NDArray]:
        found = self._body(images)
        return [each.copy() for each in (found if isinstance(found, list) else [found])]

    def _as_maps(self, flows: list[NDArray]) -> list[np.ndarray]:
        return [own.as_maps(each.asnumpy()) for own, each in zip(self._layouts.values(), flows, strict=False)]


def _damping(maps: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """A factor for each position, which brings those that are strong even on a blank image down to the average.

    Padding tells a net where it is, so it can keep notes on the whole image at fixed positions. ConvNeXt-tiny's
    features are over ten times as long in the centre as around it, and would outshine the evidence. The image's own
    lengths cannot reveal such a position, since real evidence is long too.
    """
    own, unprompted = np.linalg.norm(maps, axis=1), np.linalg.norm(blank, axis=1)
    usual = np.maximum(own.mean(axis=(1, 2), keepdims=True), unprompted.mean())
    return np.divide(usual, unprompted, out=np.ones_like(own), where=unprompted > usual)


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
