"""Rewrite a Gluon net's graph to keep its channels last and use the fused operators.

oneDNN has no bilinear resize or product in its own layout, so an attention net is converted back and
forth at every mask. The rewritten graph shares the net's parameters, which stay as Gluon stores them.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mxnet as mx
from mxnet.gluon import HybridBlock
from mxnet.ndarray import NDArray

from resattn.net.fused.build import load_operators
from resattn.net.fused.gradient_flow import rewire
from resattn.net.fused.patterns import TO_FIRST, TO_LAST, Fusion, Patterns
from resattn.net.graph.internals import apply_operator, release_weights
from resattn.net.graph.nodes import INPUT, Graph, Node, Port, trace
from resattn.net.graph.workarounds import apply_workarounds, is_whole_slice

_ANY_LAYOUT = (
    *("Activation", "relu", "sigmoid", "hard_sigmoid", "clip", "_plus_scalar", "_mul_scalar", "_div_scalar", "_copy"),
    *("elemwise_add", "elemwise_mul", "broadcast_add", "broadcast_mul"),
)
# The operators that MXNet's engine runs as one. The backward pass must let its gradients go early, to be exchanged.
_BULKS = {"forward_bulk_size": 1000, "backward_bulk_size": 60}

Function = Callable[[NDArray], NDArray]


def fuse(net: HybridBlock, bfloat16: bool = False) -> Function:
    """The net of one input as a faster function. What has no fused operator is left to MXNet's."""
    graph = trace(net)
    load_operators()
    latest: dict[tuple[bool, bool], tuple[tuple[int, ...], Function]] = {}

    def run(x: NDArray) -> NDArray:
        mode = training, backward = mx.autograd.is_training(), mx.autograd.is_recording()
        if mode not in latest or latest[mode][0] != x.shape[1:]:
            trainable = {name for name, parameter in net.collect_params().items() if parameter.grad_req != "null"}
            rewritten = rewrite(graph, x.shape, trainable, training, bfloat16, backward)
            latest[mode] = x.shape[1:], _compile(rewritten, _arrays_of(rewritten, net))
        return latest[mode][1](x)

    return run


def freeze(net: HybridBlock, size: tuple[int, int], bfloat16: bool = False, consume: bool = False) -> Function:
    """As `fuse`, but only for predicting on RGB images of this size, with the weights as they are now.

    The filters are packed once, as by `torch.jit.freeze`. With `consume`, the net gives up its weights one by one
    meanwhile, so that they are never in memory twice.
    """
    load_operators()
    graph = rewrite(trace(net), (1, 3, *size), set(), training=False, bfloat16=bfloat16, backward=False)
    arrays = _arrays_of(graph, net)
    uses = Counter(graph.nodes[at[0]].name for node in graph.nodes for at in node.inputs)
    if consume:
        release_weights(net)
    for number, node in enumerate(graph.nodes):
        names = [graph.nodes[at[0]].name for at in node.inputs]
        if node.op == "fused_pack" and all(name in arrays for name in names):
            arrays[node.name] = apply_operator(
                node.op, [arrays[name] for name in names], _for_mxnet(node).attrs, symbolic=False
            )
            arrays[node.name].wait_to_read()
            graph.nodes[number] = Node("null", node.name, {}, [])
            uses.subtract(names)
            arrays = {name: array for name, array in arrays.items() if uses[name]}
    return _compile(graph.pruned(), arrays)


def rewrite(
    graph: Graph, shape: tuple[int, ...], trainable: set[str], training: bool, bfloat16: bool, backward: bool = True
) -> Graph:
    """The same function of any number of images of this size. `trainable` names the parameters that want gradients."""
    shapes = graph.shapes(shape)
    safe = apply_workarounds(graph, shapes, float16=set(), on_cpu=True)
    shapes = shapes if safe == graph else safe.shapes(shape)
    rewriter = _Rewriter(safe, shapes, trainable, bfloat16, packs=not backward)
    rewritten = rewriter.result(Patterns(safe, shapes, training, backward)).pruned()
    return rewire(rewritten, bfloat16) if backward else rewritten


def _arrays_of(graph: Graph, net: HybridBlock) -> dict[str, NDArray]:
    parameters = net.collect_params()
    return {node.name: parameters[node.name].data() for node in graph.nodes if node.op == "null" and node.name != INPUT}


def _for_mxnet(node: Node) -> Node:
    """A fused operator takes its attributes as one text, for the reason in calls.h."""
    options = " ".join(f"{name}={value}" for name, value in node.attrs.items())
    return replace(node, attrs={"options": options}) if node.op.startswith("fused_") else node


def _compile(graph: Graph, arrays: dict[str, NDArray]) -> Function:
    symbol = Graph(list(map(_for_mxnet, graph.nodes)), graph.outputs).symbol()
    names = symbol.list_inputs()
    index = names.index(INPUT)
    others = [at for at in range(len(names)) if at != index]
    flags = {"data_indices": [index], "param_indices": others, "static_alloc": True, "static_shape": True}
    operator = mx.nd.CachedOp(symbol, list((flags | _BULKS).items()))
    inputs = [arrays[names[at]] for at in others]
    return lambda x: operator(*inputs[:index], x, *inputs[index:])


class _Rewriter:
    """Goes through the nodes in order. A node that a later one absorbs is left unused."""

    def __init__(
        self, graph: Graph, shapes: dict[Port, tuple[int, ...]], trainable: set[str], bfloat16: bool, packs: bool
    ) -> None:
        self._packs = packs  # whether the filters are packed by nodes of their own
        self._graph, self._shapes, self._trainable, self._bfloat16 = graph, shapes, trainable, bfloat16
        self._new = list[Node]()
        self._requires_grad: list[bool] = []  # of each new node
        # For each old node, its first output in the new graph, and whether that is NHWC.
        self._outputs: dict[int, tuple[Port, bool]] = {}
        self._transposed: dict[Port, Port] = {}  # old outputs in their other layout, once something has needed it

    def result(self, patterns: Patterns) -> Graph:
        for number, node in enumerate(self._graph.nodes):
            channels_last = any(self._outputs[at[0]][1] for at in node.inputs)
            fusion = patterns.fusion(number, channels_last)
            self._outputs[number] = self._add_fused(node.name, fusion) if fusion else self._keep(node, channels_last)
        return Graph(self._new, [self._find(at, False) for at in self._graph.outputs])

    def _add_fused(self, name: str, fusion: Fusion) -> tuple[Port, bool]:
        inputs = {role: self._find(at, fusion.channels_last) for role, at in fusion.maps.items()}
        inputs |= {role: self._find(at, False) for role, at in fusion.weights.items()}
        if self._packs and "filters" in inputs:
            folded = fusion.folded or Fusion("", {})
            weights: dict[str, Port] = {role: inputs.pop(role) for role in ("filters", "bias") if role in inputs}
            weights |= {role: self._find(at, False) for role, at in folded.weights.items()}
            inputs["packed"] = self._add_operator("pack", f"{name}_packed", fusion.options | folded.options, weights)
        return self._add_operator(fusion.kind, name, fusion.options, inputs), fusion.channels_last

    def _add_operator(self, kind: str, name: str, options: dict[str, Any], inputs: dict[str, Port]) -> Port:
        attrs = options | {role: index for index, role in enumerate(inputs)}
        attrs["requires_grad"] = "".join(str(int(self._requires_grad[at[0]])) for at in inputs.values())
        attrs |= {"bfloat16": 1} if self._bfloat16 else {}
        return self._add(f"fused_{kind}", name, attrs, list(inputs.values()))

    def _keep(self, node: Node, channels_last: bool) -> tuple[Port, bool]:
        """MXNet's own operator, in the layout that saves a transpose."""
        if node.op == "transpose" and node.get("axes") == TO_FIRST:
            return self._find(node.inputs[0], False), True
        if node.op == "transpose" and node.get("axes") == TO_LAST:
            return self._find(node.inputs[0], True), False
        if channels_last and is_whole_slice(node):
            return self._find(node.inputs[0], True), True
        joins_channels = node.op == "Concat" and node.get("dim", 1) == 1
        channels_last &= (joins_channels or node.op in _ANY_LAYOUT) and all(
            len(self._shapes[at]) == 4 for at in node.inputs
        )
        attrs = node.attrs | ({"dim": "3"} if channels_last and joins_channels else {})
        return self._add(
            node.op, node.name, attrs, [self._find(at, channels_last) for at in node.inputs]
        ), channels_last

    def _find(self, at: Port, channels_last: bool) -> Port:
        """An old output in the new graph, in its old layout or as NHWC."""
        (number, first), is_channels_last = self._outputs[at[0]]
        if channels_last == is_channels_last:
            return number, first + at[1]
        if at not in self._transposed:
            axes, source = {"axes": TO_LAST if channels_last else TO_FIRST}, self._find(at, is_channels_last)
            self._transposed[at] = self._add("transpose", f"layout{len(self._new)}", axes, [source])
        return self._transposed[at]

    def _add(self, op: str, name: str, attrs: dict[str, Any], inputs: list[Port]) -> Port:
        self._new.append(Node(op, name, {key: str(value) for key, value in attrs.items()}, inputs))
        self._requires_grad.append(name in self._trainable or any(self._requires_grad[at[0]] for at in inputs))
        return len(self._new) - 1, 0
