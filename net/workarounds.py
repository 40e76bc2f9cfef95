"""Workarounds for the operators that MXNet 1.9.1 gets wrong, and for two that it runs very slowly."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mxnet.ndarray import NDArray

from resattn.net.internals import apply_operator, intercept_operators
from resattn.net.nodes import Graph, Node, Port

Shape = tuple[int, ...]
_WIDEST_BLOCK = 16  # channels, in oneDNN's layouts
_MOST_UNGROUPED = 256  # channels; beyond, the zeros between the groups cost more than they save
_RESIZE = "_contrib_BilinearResize2D"
# InstanceNorm has no float16 kernel. The others square or sum in float16, even with MXNET_SAFE_ACCUMULATION=1.
_NEED_FLOAT32 = (
    *("InstanceNorm", "GroupNorm", "LayerNorm", "L2Normalization"),
    *("moments", "mean", "sum", "nansum", "batch_dot"),
)
_FAULTY = (_RESIZE, "Concat", *_NEED_FLOAT32)


class _Step(NamedTuple):
    op: str
    attrs: dict[str, str]


_WHOLE_SLICE = _Step("slice_axis", {"axis": "1", "begin": "0", "end": "None"})


@dataclass(frozen=True)
class _Workaround:
    """Operators to put around a faulty one."""

    before: dict[int, _Step]  # by the position of the input
    after: _Step | None = None  # for each output


def _workaround(node: Node, shapes: Sequence[Shape], is_float16: bool, on_cpu: bool) -> _Workaround:
    """`shapes` are those of the node's inputs, and `is_float16` is about the first of them."""
    if node.op == _RESIZE and len(shapes) == 2:
        # At equal sizes, it leaves garbage as its second input's gradient.
        return _Workaround({1: _Step("zeros_like", {})})
    if node.op == "Concat" and on_cpu and any(len(shape) == 4 and shape[1] % _WIDEST_BLOCK for shape in shapes):
        # oneDNN fails or crashes when it cuts a gradient within a block. A whole slice hands it over unblocked.
        return _Workaround({}, _WHOLE_SLICE)
    # Along the last axis, LayerNorm has a kernel of its own, which that variable makes safe.
    is_safe = node.op == "LayerNorm" and node.get("axis", -1) == -1
    if node.op in _NEED_FLOAT32 and is_float16 and not is_safe:
        widen, narrow = _Step("Cast", {"dtype": "float32"}), _Step("Cast", {"dtype": "float16"})
        return _Workaround(dict.fromkeys(range(len(shapes)), widen), narrow)
    return _Workaround({})


def with_fixed_resizes(graph: Graph, shapes: dict[Port, Shape], only_like: bool = False) -> Graph:
    """With each bilinear resize's height and width written out, wherever `shapes` has them.

    On a GPU, the backward pass of `mode="like"` zeroes its second input's gradient with one thread for each pixel,
    which loops over all images and channels (`like_mode_kernel_backward` in MXNet's bilinear_resize.cu).
    """
    nodes = list(graph.nodes)
    for number, node in enumerate(nodes):
        if node.op != _RESIZE or (only_like and len(node.inputs) == 1):
            continue
        if (shape := shapes.get((number, 0))) and min(shape[2:]) > 0:
            nodes[number] = replace(node, attrs=_fixed_size(node.attrs, shape), inputs=node.inputs[:1])
    return Graph(nodes, graph.outputs)


def _fixed_size(attrs: dict[str, str], shape: Shape) -> dict[str, str]:
    corners = {key: value for key, value in attrs.items() if key == "align_corners"}
    return {"height": str(shape[2]), "width": str(shape[3]), **corners}


def has_faulty_operators(graph: Graph) -> bool:
    return any(node.op in _FAULTY or _added_variables(graph, node) for node in graph.nodes)


def _added_variables(graph: Graph, node: Node) -> list[int]:
    """The positions at which a sum reads an input or a parameter directly.

    Both terms of a sum share one gradient array. With `static_alloc`, a variable that wants no gradient keeps that
    array from being computed, and the other term gets garbage. A copy gives the variable an array of its own.
    """
    if node.op != "elemwise_add":
        return []
    return [position for position, at in enumerate(node.inputs) if graph.nodes[at[0]].op == "null"]


def apply_workarounds(
    graph: Graph, shapes: dict[Port, Shape], float16: set[Port], on_cpu: bool, ungroup: bool = False
) -> Graph:
    """The same function, for inputs that give these shapes and make these ports float16.

    `ungroup` also turns convolutions with narrow groups into plain ones, for the fused operators.
    """
    nodes: list[Node] = []
    moved: dict[Port, Port] = {}
    used_outputs: dict[int, list[int]] = {}
    for number, output in graph.ports():
        used_outputs.setdefault(number, []).append(output)

    def add(node: Node) -> Port:
        nodes.append(node)
        return len(nodes) - 1, 0

    for number, node in enumerate(graph.nodes):
        inputs = [moved[at] for at in node.inputs]
        is_float16 = bool(inputs) and node.inputs[0] in float16
        workaround = _workaround(node, [shapes[at] for at in node.inputs], is_float16, on_cpu)
        for position, step in workaround.before.items():
            if nodes[inputs[position][0]].op != "zeros_like" or step.op != "zeros_like":  # our own nets have it
                inputs[position] = add(Node(step.op, f"{node.name}_in{position}", step.attrs, [inputs[position]]))
        for position in _added_variables(graph, node):
            inputs[position] = add(Node("_copy", f"{node.name}_in{position}", {}, [inputs[position]]))
        if ungroup and _has_narrow_groups(node, shapes):
            source, shape = nodes[inputs[1][0]], shapes[node.inputs[1]]
            if source.op == "null":  # only the convolution knew its shape
                nodes[inputs[1][0]] = replace(source, attrs=source.attrs | {"__shape__": str(shape)})
            inputs[1] = _block_diagonal(add, node, inputs[1], shape)
            node = replace(node, attrs=node.attrs | {"num_group": "1"})
        index, _ = add(replace(node, inputs=inputs))
        for output in used_outputs.get(number, []):
            result = index, output
            if node.op == "moments" and used_outputs[number] == [1]:
                # It skips a mean that nothing reads, and then takes the variance around garbage.
                result = add(Node("reshape_like", f"{node.name}_variance", {}, [result, (index, 0)]))
            if after := workaround.after:
                result = add(Node(after.op, f"{node.name}_out{output}", after.attrs, [result]))
            moved[number, output] = result
    return Graph(nodes, [moved[at] for at in graph.outputs])


def float16_ports(graph: Graph, dtypes: dict[str, Any]) -> set[Port]:
    """Given the types of the graph's inputs and parameters, by name."""
    if np.float16 not in dtypes.values():
        return set()
    # InstanceNorm refuses float16 even while types are inferred.
    nodes = [
        Node("_copy", node.name, {}, node.inputs[:1]) if node.op == "InstanceNorm" else node for node in graph.nodes
    ]
    ports = graph.ports()
    found = Graph(nodes, ports).symbol().infer_type_partial(**dtypes)[1]
    return {port for port, dtype in zip(ports, found, strict=True) if dtype == np.float16}


def imperative_workarounds() -> AbstractContextManager[None]:
    """While this is open, the operators of `mx.nd` get the same workarounds. A plain Block has no graph to rewrite."""
    return intercept_operators(_FAULTY, _run_with_workaround)


def _run_with_workaround(op: str, inputs: list[NDArray], attrs: dict[str, str]) -> Any:
    run = partial(apply_operator, symbolic=False)
    if op == _RESIZE and len(inputs) == 2:
        return run(op, inputs[:1], _fixed_size(attrs, inputs[1].shape))
    is_float16, on_cpu = inputs[0].dtype == np.float16, inputs[0].context.device_type == "cpu"
    workaround = _workaround(Node(op, "", attrs, []), [each.shape for each in inputs], is_float16, on_cpu)
    for position, step in workaround.before.items():
        inputs[position] = run(step.op, [inputs[position]], step.attrs)
    result = run(op, inputs, attrs)
    if not (after := workaround.after):
        return result
    if isinstance(result, list):
        return [run(after.op, [each], after.attrs) for each in result]
    return run(after.op, [result], after.attrs)


def is_whole_slice(node: Node) -> bool:
    return (node.op, node.attrs) == _WHOLE_SLICE


def _has_narrow_groups(node: Node, shapes: dict[Port, Shape]) -> bool:
    """oneDNN takes ten times as long unless a group is whole blocks of 8. A depthwise one has our own operator."""
    if node.op != "Convolution" or node.get("num_group", 1) == 1 or node.attrs.get("layout") == "NHWC":
        return False
    outputs, inputs, *window = shapes[node.inputs[1]]
    channels = max(outputs, inputs * node.get("num_group"))
    return len(window) == 2 and inputs > 1 and inputs % 8 != 0 and channels <= _MOST_UNGROUPED


def _block_diagonal(add: Callable[[Node], Port], node: Node, filters: Port, shape: Shape) -> Port:
    """The filters of a grouped convolution as those of a plain one."""
    groups, (outputs, inputs, *window) = node.get("num_group"), shape

    def apply(op: str, name: str, *sources: Port, **attrs: object) -> Port:
        return add(Node(op, f"{node.name}_{name}", {key: str(value) for key, value in attrs.items()}, list(sources)))

    own = apply("Reshape", "own", apply("_eye", "eye", N=groups), shape=(groups, 1, groups, 1))
    filters = apply("_mul_scalar", "unblocked", filters, scalar=1)  # Reshape fails on filters that oneDNN has laid out
    by_group = apply("Reshape", "by_group", filters, shape=(groups, outputs // groups, 1, -1))
    spread = apply("broadcast_mul", "spread", by_group, own)
    return apply("Reshape", "plain", spread, shape=(outputs, groups * inputs, *window))
