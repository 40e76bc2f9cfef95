"""What a net computes, as a plain list of operators."""

import json
from ast import literal_eval
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import mxnet as mx
from mxnet.gluon import Block

INPUT = "data"
Port = tuple[int, int]  # a tensor: the index of a node, and that of one of its outputs
_WEIGHTED = ("FullyConnected", "Convolution", "Deconvolution", "dot", "_linalg_gemm2")


@dataclass(frozen=True)
class Node:
    op: str  # "null" for the input and the parameters
    name: str
    attrs: dict[str, str]
    inputs: list[Port]

    def get(self, name: str, default: Any = None) -> Any:
        return literal_eval(self.attrs[name].title()) if name in self.attrs else default  # C++ writes `true`


@dataclass(frozen=True)
class _ControlFlow(Node):
    """`foreach`, `while_loop` or `cond`, in a net for the library's `fit`."""

    subgraphs: list[Any]


@dataclass(frozen=True)
class Head:
    """A net's last weighted layers, and all that follows them."""

    nodes: list[int]
    features: list[Port]  # what those layers read


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]  # in topological order
    outputs: list[Port]

    @staticmethod
    def of(symbol: mx.sym.Symbol) -> "Graph":
        """Each operator gets a name of its own, which in Gluon it lacks when a block is applied twice."""
        plain, nodes, taken = json.loads(symbol.tojson()), list[Node](), set()
        for number, raw in enumerate(plain["nodes"]):
            name = f"{raw['name']}_{number}" if raw["name"] in taken and raw["op"] != "null" else raw["name"]
            taken.add(name)
            fields = raw["op"], name, raw.get("attrs", {}), [(at[0], at[1]) for at in raw["inputs"]]
            nodes.append(_ControlFlow(*fields, raw["subgraphs"]) if "subgraphs" in raw else Node(*fields))
        return Graph(nodes, [(at[0], at[1]) for at in plain["heads"]])

    def symbol(self) -> mx.sym.Symbol:
        plain = {
            "nodes": list(map(vars, self.nodes)),
            "arg_nodes": [number for number, node in enumerate(self.nodes) if node.op == "null"],
            "heads": self.outputs,
            "attrs": {"mxnet_version": ["int", 10901]},  # without it, MXNet takes the graph for an ancient one
        }
        return mx.sym.load_json(json.dumps(plain))

    def ports(self) -> list[Port]:
        """Every tensor that a node reads or the graph returns."""
        return list(dict.fromkeys([*self.outputs, *(at for node in self.nodes for at in node.inputs)]))

    def shapes(self, shape: tuple[int, ...]) -> dict[Port, tuple[int, ...]]:
        """The shape of every port, for an input of this shape."""
        ports = self.ports()
        return dict(zip(ports, Graph(self.nodes, ports).symbol().infer_shape(**{INPUT: shape})[1], strict=True))

    def ancestors(
        self, ports: Iterable[Port], follow: Callable[[Port, Node], bool] = lambda at, node: True
    ) -> list[int]:
        """The nodes that these ports depend on, in order, through those inputs of each node that `follow` allows."""
        reached = {at[0] for at in ports}
        for number, node in reversed(list(enumerate(self.nodes))):
            if number in reached:
                reached.update(at[0] for at in node.inputs if follow(at, node))
        return sorted(reached)

    def select(self, numbers: Iterable[int]) -> "Graph":
        """The graph of these nodes, in this order."""
        new = {old: number for number, old in enumerate(numbers)}
        nodes = [replace(self.nodes[old], inputs=[(new[at[0]], at[1]) for at in self.nodes[old].inputs]) for old in new]
        return Graph(nodes, [(new[at[0]], at[1]) for at in self.outputs])

    def pruned(self) -> "Graph":
        """Without the nodes that no output depends on."""
        return self.select(self.ancestors(self.outputs))

    def head(self) -> Head:
        sees_image: list[bool] = []
        for node in self.nodes:
            sees_image.append((node.op, node.name) == ("null", INPUT) or any(sees_image[at[0]] for at in node.inputs))

        def is_feature(at: Port, node: Node) -> bool:
            return node.op in _WEIGHTED and sees_image[at[0]] and not all(sees_image[other] for other, _ in node.inputs)

        inside = self.ancestors(self.outputs, lambda at, node: not is_feature(at, node))
        features = [at for number in inside for at in self.nodes[number].inputs if is_feature(at, self.nodes[number])]
        return Head(inside, list(dict.fromkeys(features)))


def trace(net: Block) -> Graph:
    """The graph of a net of one input."""
    outputs = net(mx.sym.var(INPUT))
    return Graph.of(mx.sym.Group(list(outputs)) if isinstance(outputs, tuple | list) else outputs)


def trace_if_possible(net: Block) -> Graph | None:
    """A program's own net may take several inputs, or run only on arrays."""
    try:
        return trace(net)
    except Exception:  # whatever its code makes of a symbol
        return None
