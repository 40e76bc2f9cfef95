"""Rewrite a Gluon net's graph to keep its channels last and use the fused operators.

oneDNN has no bilinear resize or product in its own layout, so an attention net is converted back and
forth at every mask. The rewritten graph shares the net's parameters, which stay as Gluon stores them.
"""

import json
from ast import literal_eval
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import mxnet as mx
from mxnet.gluon import HybridBlock
from mxnet.ndarray import NDArray

from net.fused.build import load_operators

Entry = tuple[int, int]  # a node, and which of its outputs
_ANY_LAYOUT = ("Activation", "elemwise_add", "elemwise_mul", "_plus_scalar", "_mul_scalar", "relu", "sigmoid", "clip")
_WINOGRAD = {"height": 3, "width": 3, "stride": 1, "pad": 1}
_HALVING = {"height": 2, "width": 2, "stride": 2, "pad": 0}
_WIDEST_VECTOR = 16


def fuse(net: HybridBlock) -> Callable[[NDArray], NDArray]:
    """The net of one input as a faster function; the net itself if it has a kind of convolution that is not fused."""
    graph = net(mx.sym.var("data"))
    if not all(node.is_plain_convolution() for node in _nodes_of(graph) if node.op == "Convolution"):
        return net
    load_operators()
    latest: dict[bool, tuple[tuple[int, ...], Callable[[NDArray], NDArray]]] = {}  # for training, and for predicting

    def run(x: NDArray) -> NDArray:
        training = mx.autograd.is_training()
        if training not in latest or latest[training][0] != x.shape[1:]:
            latest[training] = x.shape[1:], _compile(graph, net.collect_params(), x.shape, training)
        return latest[training][1](x)

    return run


def _compile(
    graph: mx.sym.Symbol, parameters: Any, shape: tuple[int, ...], training: bool
) -> Callable[[NDArray], NDArray]:
    trainable = {name for name, parameter in parameters.items() if parameter.grad_req != "null"}
    symbol = _Rewriter(graph, shape, trainable, training).result()
    names = symbol.list_inputs()
    place = names.index("data")
    others = [at for at in range(len(names)) if at != place]
    flags = {"data_indices": [place], "param_indices": others, "static_alloc": True, "static_shape": True}
    operator = mx.nd.CachedOp(symbol, list(flags.items()))
    arrays = [parameters[names[at]].data() for at in others]
    return lambda x: operator(*arrays[:place], x, *arrays[place:])


@dataclass(frozen=True)
class _Node:
    op: str
    name: str
    attrs: dict[str, str]
    inputs: list[Entry]

    def get(self, name: str, default: Any = None) -> Any:
        return literal_eval(self.attrs[name]) if name in self.attrs else default

    def window(self) -> dict[str, int]:
        """The kernel, stride and padding; nothing if the last two differ between the axes."""
        (height, width), stride, pad = self.get("kernel"), self.get("stride", (1, 1)), self.get("pad", (0, 0))
        square = stride[0] == stride[1] and pad[0] == pad[1]
        return {"height": height, "width": width, "stride": stride[0], "pad": pad[0]} if square else {}

    def is_plain_convolution(self) -> bool:
        usual = len(self.get("kernel")) == 2 and self.get("num_group", 1) == 1 and self.get("dilate", (1, 1)) == (1, 1)
        return bool(usual and self.get("no_bias") and self.attrs.get("layout", "NCHW") == "NCHW" and self.window())


def _nodes_of(graph: mx.sym.Symbol) -> list[_Node]:
    listed = json.loads(graph.tojson())["nodes"]
    return [
        _Node(raw["op"], raw["name"], raw.get("attrs", {}), [(at[0], at[1]) for at in raw["inputs"]]) for raw in listed
    ]


class _Rewriter:
    """Goes through the nodes in order. A node that a later one absorbs is left unused, and MXNet drops it."""

    def __init__(self, graph: mx.sym.Symbol, shape: tuple[int, ...], trainable: set[str], training: bool) -> None:
        self._graph, self._trainable, self._training = graph, trainable, training
        self._old, self._new = _nodes_of(graph), list[_Node]()
        inside = graph.get_internals()
        self._shapes = dict(zip(inside.list_outputs(), inside.infer_shape(data=shape)[1], strict=True))
        self._uses = Counter(at[0] for node in self._old for at in node.inputs)
        self._kept: dict[int, int] = {}  # the old nodes that stay as they are, and their new numbers
        self._first: dict[Entry, Entry] = {}  # old entries with their channels first
        self._last: dict[Entry, Entry] = {}  # and last
        self._learns: list[bool] = []  # whether a trainable parameter lies behind each new node

    def result(self) -> mx.sym.Symbol:
        for number, node in enumerate(self._old):
            if rewritten := self._fused(node):
                self._last[number, 0] = rewritten
            else:
                self._kept[number] = self._add(
                    node.op, node.name, node.attrs, list(map(self._channels_first, node.inputs))
                )[0]
        original = json.loads(self._graph.tojson())
        heads = [self._channels_first((at[0], at[1])) for at in original["heads"]]
        variables = [number for number, node in enumerate(self._new) if node.op == "null"]
        graph = {
            "nodes": list(map(vars, self._new)),
            "arg_nodes": variables,
            "heads": heads,
            "attrs": original["attrs"],
        }
        return mx.sym.load_json(json.dumps(graph))

    def _fused(self, node: _Node) -> Entry | None:
        add = partial(self._add_fused, node)
        if node.op == "Convolution":
            return add("convolution", node.window(), node.inputs[:1], node.inputs[1:])
        if all(at[0] in self._kept for at in node.inputs):
            return None
        first, *rest = node.inputs
        if node.op == "BatchNorm" and node.get("axis", 1) == 1:
            return add("norm", self._norm_options(node), [first], rest)
        activation = node.attrs.get("act_type")
        if activation in ("relu", "gelu") and (norm := self._only_feeding(first, "BatchNorm")):
            return add(f"norm_{activation}", self._norm_options(norm), norm.inputs[:1], norm.inputs[1:])
        for one, other in (node.inputs, node.inputs[::-1]) if node.op == "elemwise_add" else ():
            if convolution := self._only_feeding(one, "Convolution"):
                return add("convolution", convolution.window(), convolution.inputs[:1], convolution.inputs[1:], other)
        if node.op == "elemwise_mul" and (mask := self._mask_logits(first)):
            return add("gate", {}, [mask, *rest])
        if node.attrs.get("pool_type") == "max" and (window := self._pooling_window(node)):
            if window == _HALVING and (convolution := self._poolable(first)):
                return add("convolution_pool", {}, convolution.inputs[:1], convolution.inputs[1:])
            return add("max_pool", window, [first])
        if node.op == "_contrib_BilinearResize2D" and node.get("align_corners", True):
            return add("resize", {}, [first])
        if node.op in _ANY_LAYOUT:
            return self._add(node.op, node.name, node.attrs, list(map(self._channels_last, node.inputs)))
        return None

    def _add_fused(
        self,
        node: _Node,
        kind: str,
        options: dict[str, Any],
        maps: list[Entry],
        weights: Any = (),
        residual: Entry | None = None,
    ) -> Entry:
        inputs = [*map(self._channels_last, maps), *map(self._channels_first, weights)]
        inputs += [self._channels_last(residual)] if residual else []
        sizes = dict(zip(("channels", "rows", "columns"), self._shape_of(node)[1:], strict=True))
        wanted = "".join(str(int(self._learns[at[0]])) for at in inputs)
        return self._add(
            f"fused_{kind}", node.name, {**options, **sizes, "inputs": len(inputs), "wanted": wanted}, inputs
        )

    def _norm_options(self, norm: _Node) -> dict[str, Any]:
        return {
            "eps": norm.get("eps", 1e-3),
            "momentum": norm.get("momentum", 0.9),
            "scales": int(not norm.get("fix_gamma", True)),
            "fixed": int(norm.get("use_global_stats", False) or not self._training),
        }

    def _mask_logits(self, at: Entry) -> Entry | None:
        """The m of 1 + sigmoid(m)."""
        plus = self._only_feeding(at, "_plus_scalar")
        soft = self._only_feeding(plus.inputs[0], "Activation") if plus and plus.get("scalar") == 1 else None
        return soft.inputs[0] if soft and soft.attrs["act_type"] == "sigmoid" else None

    def _pooling_window(self, node: _Node) -> dict[str, int]:
        if node.get("global_pool"):
            _, _, height, width = self._shape_of(self._old[node.inputs[0][0]])
            return {"height": height, "width": width, "stride": 1, "pad": 0}
        # Rounding the size up could leave other windows wholly outside the map.
        rounds_down = node.attrs.get("pooling_convention", "valid") == "valid"
        return node.window() if rounds_down or node.window() == _HALVING else {}

    def _poolable(self, at: Entry) -> _Node | None:
        """The convolution here, if Winograd's method suits it on any processor."""
        convolution = self._only_feeding(at, "Convolution")
        if not convolution or convolution.window() != _WINOGRAD:
            return None
        outputs, inputs, _, _ = self._shapes[self._old[convolution.inputs[1][0]].name]
        return convolution if outputs % _WIDEST_VECTOR == inputs % _WIDEST_VECTOR == 0 else None

    def _only_feeding(self, at: Entry, op: str) -> _Node | None:
        node = self._old[at[0]]
        return node if node.op == op and self._uses[at[0]] == 1 and at[0] not in self._kept else None

    def _shape_of(self, node: _Node) -> tuple[int, ...]:
        return self._shapes[f"{node.name}_output"]

    def _channels_first(self, at: Entry) -> Entry:
        if at[0] in self._kept:
            return self._kept[at[0]], at[1]
        if at not in self._first:
            self._first[at] = self._transposed(self._last[at], (0, 3, 1, 2))
        return self._first[at]

    def _channels_last(self, at: Entry) -> Entry:
        if at not in self._last:
            self._last[at] = self._transposed(self._channels_first(at), (0, 2, 3, 1))
        return self._last[at]

    def _transposed(self, at: Entry, axes: tuple[int, ...]) -> Entry:
        return self._add("transpose", f"layout{len(self._new)}", {"axes": axes}, [at])

    def _add(self, op: str, name: str, attrs: dict[str, Any], inputs: list[Entry]) -> Entry:
        self._new.append(_Node(op, name, {key: str(value) for key, value in attrs.items()}, inputs))
        self._learns.append(name in self._trainable or any(self._learns[at[0]] for at in inputs))
        return len(self._new) - 1, 0
