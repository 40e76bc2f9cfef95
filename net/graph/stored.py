"""A net as its graph: stored beside its weights, it runs without the code that built it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import mxnet as mx
from mxnet.gluon import Block, HybridBlock, Parameter, nn
from pydantic import TypeAdapter, ValidationError

from resattn.base.errors import NetError
from resattn.net.graph.blocks import named_parameters, parameter_paths
from resattn.net.graph.internals import apply_operator, operator_options
from resattn.net.graph.nodes import INPUT, Graph, Node, trace, trace_if_possible
from resattn.net.graph.shapes import initialize
from resattn.net.units import Tensor

ATTENTION_SCORES = "attention_scores"  # in the name of an attention head's layer
# These call Python, open files, hold graphs of their own, or are not MXNet's.
_UNSAFE = re.compile(
    r"Custom|_(CustomFunction|Native|NDArray|CachedOp|TensorRT|foreach|while_loop|cond)"
    r"|(_cv|_sg_|_FusedOp|_backward|fused_).*"
)
_RANDOM = re.compile(r"(?i).*(random|sample_|shuffle).*|_npi_(uniform|normal|bernoulli|choice|multinomial).*")
_NORM_ROLES = ["gamma", "beta", "running_mean", "running_var"]
_LINEAR = "null FullyConnected Convolution Flatten Reshape Pooling _mul_scalar _div_scalar _copy".split()


@dataclass(frozen=True)
class _ParameterSpec:
    """A parameter without its values."""

    shape: tuple[int, ...]
    grad_req: Literal["write", "add", "null"]
    lr_mult: float
    wd_mult: float


@dataclass(frozen=True)
class _Stored:
    format: Literal[1]
    parameters: dict[str, _ParameterSpec]  # by the names of `save_parameters`, which the graph uses too
    graph: Graph


def dump_graph(net: HybridBlock) -> bytes:
    """A classifier's graph as JSON. Call it before freezing anything, or every net that starts from it stays frozen."""
    graph, parameters = trace(net), named_parameters(net)
    require_storable(graph, "this net")
    paths = parameter_paths(net)
    nodes = [
        Node(node.op, paths.get(node.name, node.name), {}, []) if node.op == "null" else replace(node, name="")
        for node in graph.nodes
    ]
    specs = {path: _ParameterSpec(p.shape, p.grad_req, p.lr_mult, p.wd_mult) for path, p in parameters.items()}
    return TypeAdapter(_Stored).dump_json(_Stored(1, specs, Graph(nodes, graph.outputs)))


def load_graph(
    content: bytes, size: tuple[int, int], device: mx.Context, outputs: int | None = None, blank: bool = False
) -> HybridBlock:
    """The net, with fresh weights under the original's names. `outputs` gives it a head of another size."""
    name = "the checkpoint's graph"
    try:
        stored = TypeAdapter(_Stored).validate_json(content)
    except ValidationError as error:
        raise NetError(f"{name} is damaged, or from a later release: {error.errors()[0]['msg']}") from error
    require_storable(stored.graph, name)
    try:
        net = _rebuild(stored)
        before = net(mx.sym.var(INPUT)).infer_shape_partial(**{INPUT: (1, 3, *size)})[1][0][-1]
    except (mx.MXNetError, LookupError, ValueError, TypeError, AttributeError, AssertionError, SyntaxError) as error:
        raise NetError(f"{name} is damaged, or is no classifier of {size[0]} x {size[1]} images") from error
    if outputs and outputs != before:
        net = _rebuild(_with_outputs(stored, before, outputs))
    initialize(net, name, size, outputs or before, device, blank)
    return net


def require_storable(graph: Graph, name: str) -> None:
    for node in graph.nodes:
        if _UNSAFE.fullmatch(node.op):
            raise NetError(
                f"{name} uses the operator {node.op}, which a checkpoint may not hold, since opening one must never "
                "run code; build it from MXNet's plain operators"
            )


def features_of(net: HybridBlock) -> HybridBlock:
    """The net up to its head, on the same parameters: [images, features]. A feature map is average-pooled."""
    graph = with_features(trace(net))
    return subnet(net, Graph(graph.nodes, graph.outputs[-1:]))


def with_features(graph: Graph) -> Graph:
    """With the features as one more output. Beside an attention head, they are those of the linear one."""
    head, nodes, pieces = graph.head(), list(graph.nodes), []
    if not head.features:
        raise NetError("this net has no weighted layer, so it has no features before one")
    attended = [
        nodes[number].inputs[0]
        for number in head.nodes
        if ATTENTION_SCORES in nodes[number].name and nodes[number].inputs
    ]
    for at in [at for at in head.features if at not in attended] or head.features:
        if any(nodes[number].op == "Convolution" and at in nodes[number].inputs for number in head.nodes):
            nodes.append(Node("Pooling", "", {"global_pool": "True", "pool_type": "avg", "kernel": "(1, 1)"}, [at]))
            at = len(nodes) - 1, 0
        nodes.append(Node("Flatten", "", {}, [at]))
        pieces.append((len(nodes) - 1, 0))
    if len(pieces) > 1:
        nodes.append(Node("Concat", "", {"dim": "1", "num_args": str(len(pieces))}, pieces))
    return Graph(nodes, [*graph.outputs, (len(nodes) - 1, 0)])


def subnet(net: HybridBlock, graph: Graph, inputs: Sequence[str] = (INPUT,)) -> HybridBlock:
    """A graph that was cut from the net's, as a block on the same parameters. Several outputs come as a list."""
    parameters = net.collect_params()
    names = (graph.nodes[number].name for number in graph.ancestors(graph.outputs))
    block = _GraphNet(graph, {name: parameters[name] for name in names if name in parameters}, {}, inputs)
    block.params.update(block.variables)
    return block


def is_stochastic(net: Block) -> bool:
    """Whether a training step uses MXNet's random numbers, as dropout does. True for a net that cannot be traced."""
    graph = trace_if_possible(net)
    return not graph or any(
        (node.op in ("Dropout", "RNN") and node.get("p", 0.5) > 0)
        or node.attrs.get("act_type") == "rrelu"
        or _RANDOM.fullmatch(node.op)
        for node in graph.nodes
    )


def has_linear_head(net: Block) -> bool:
    """Only a linear head can learn from weights of zero."""
    graph = trace_if_possible(net)
    return not graph or all(graph.nodes[number].op in _LINEAR for number in graph.head().nodes)


class _GraphNet(HybridBlock):
    """Applies a graph's operators in turn."""

    def __init__(
        self,
        graph: Graph,
        variables: dict[str, Parameter],
        norms: dict[int, nn.BatchNorm],
        inputs: Sequence[str] = (INPUT,),
    ) -> None:
        super().__init__()
        self._input_names = inputs
        self.graph, self.variables = graph, variables  # the parameters, by their names in the graph
        self._steps = graph.ancestors(graph.outputs)
        self._norm_at = norms.get  # Gluon would warn of the dict itself, since those blocks are not direct children

    def hybrid_forward(self, F: Any, x: Tensor, *others: Tensor, **own: Tensor) -> Tensor:
        given = dict(zip(self._input_names, (x, *others), strict=True))
        symbolic, values = F is mx.sym, dict[int, Any]()
        for number in self._steps:
            node, norm = self.graph.nodes[number], self._norm_at(number)
            inputs = [values[source][output] for source, output in node.inputs]
            if node.op != "null":
                result = norm(inputs[0]) if norm else apply_operator(node.op, inputs, node.attrs, symbolic)
            elif node.name in given:
                result = given[node.name]
            else:
                result = self.variables[node.name].var() if symbolic else self.variables[node.name].data(x.context)
            values[number] = [result] if isinstance(result, mx.nd.NDArray) else result
        outputs = [values[number][output] for number, output in self.graph.outputs]
        return outputs if len(outputs) > 1 else outputs[0]


def _rebuild(stored: _Stored) -> _GraphNet:
    """Blocks nested as the names are. BatchNorms become Gluon's again, so that they can be frozen or synchronised."""
    layers, norms = dict[str, nn.BatchNorm](), dict[int, nn.BatchNorm]()
    for number, node in enumerate(stored.graph.nodes):
        names = [stored.graph.nodes[source].name for source, _ in node.inputs[1:]]
        path = names[0].rpartition(".")[0] if node.op == "BatchNorm" else ""
        if path and names == [f"{path}.{role}" for role in _NORM_ROLES]:
            norms[number] = layers.setdefault(path, nn.BatchNorm())
            options = operator_options(layers[path])
            options |= {key: node.get(key, value) for key, value in options.items()}
    net = _GraphNet(stored.graph, {}, norms)
    blocks = {"": net}
    for name, spec in stored.parameters.items():
        *steps, role = name.split(".")
        for depth, step in enumerate(steps):
            if (path := ".".join(steps[: depth + 1])) not in blocks:
                blocks[path] = layers.get(path) or HybridBlock()
                blocks[".".join(steps[:depth])].register_child(blocks[path], step)
        block = blocks[".".join(steps)]
        if not isinstance(block, nn.BatchNorm):
            start = "ones" if role.endswith(("gamma", "_var")) else "zeros" if len(spec.shape) < 2 else None
            setattr(block, role, block.params.get(role, init=start))
        net.variables[name] = getattr(block, role)
        for key, value in vars(spec).items():
            setattr(net.variables[name], key, value)
    return net


def _with_outputs(stored: _Stored, before: int, after: int) -> _Stored:
    def resized(shape: tuple[int, ...]) -> tuple[int, ...]:
        axis = shape.index(before) if before in shape else None
        return tuple(after if each == axis else side for each, side in enumerate(shape))

    nodes, specs = list(stored.graph.nodes), dict(stored.parameters)
    for number in stored.graph.head().nodes:
        node = nodes[number]
        if node.op == "null" and node.name in specs:
            specs[node.name] = replace(specs[node.name], shape=resized(specs[node.name].shape))
        counts = {key: str(after) for key in ("num_hidden", "num_filter") if node.get(key) == before}
        shape = {"shape": str(resized(tuple(node.get("shape"))))} if node.op == "Reshape" else {}
        nodes[number] = replace(node, attrs=node.attrs | counts | shape)
    return replace(stored, parameters=specs, graph=Graph(nodes, stored.graph.outputs))
