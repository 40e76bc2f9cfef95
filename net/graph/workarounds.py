"""Workarounds for the operators that MXNet 1.9.1 gets wrong, and for one that it runs very slowly."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mxnet.ndarray import NDArray

from resattn.net.graph.internals import apply_operator, intercept_operators
from resattn.net.graph.nodes import Graph, Node, Port

Shape = tuple[int, ...]
_WIDEST_BLOCK = 16  # channels, in oneDNN's layouts
_RESIZE = "_contrib_BilinearResize2D"
# By MXNet's source, InstanceNorm has no float16 kernel, and the others square or sum in float16,
# even with MXNET_SAFE_ACCUMULATION=1.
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


def apply_workarounds(graph: Graph, shapes: dict[Port, Shape], float16: set[Port], on_cpu: bool) -> Graph:
    """The same function, for inputs that give these shapes and make these ports float16."""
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
