"""Rewire a training graph of fused operators, so that no pass over a feature map is made for a sum alone.

An operator that writes its output through output.h can take on three more jobs, each while the data is in the cache:

- It gathers its output's mean and variance for the BatchNorms that read it. These moments are one more output, with a
  gradient like any other, so the second half of BatchNorm's backward pass also moves into this operator.
- It adds up the gradients from several readers, as at a skip connection. MXNet would do that in a pass of its own. So
  every reader but the first takes the values through a stop-gradient, and sends its gradient to a placeholder: an
  output of the same shape, which is never written or read.
- It stores its output in bfloat16, if all readers can take that. The gradients then have that type too.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from resattn.net.graph.nodes import Graph, Node, Port

# The operators that use output.h, and how many outputs each has of its own.
_WRITERS = {
    **dict.fromkeys(("fused_convolution", "fused_depthwise", "fused_gate", "fused_max_pool", "fused_resize"), 1),
    **dict.fromkeys(("fused_norm", "fused_norm_convolution", "fused_convolution_pool"), 2),
}
_MAP_ROLES = ("x", "residual", "mask", "trunk")


class _Reader(NamedTuple):
    node: int
    role: str  # empty for any other use


def rewire(graph: Graph, bfloat16: bool) -> Graph:
    """The graph must have no unused nodes."""
    nodes = [replace(node, attrs=dict(node.attrs), inputs=list(node.inputs)) for node in graph.nodes]
    readers = _readers(graph)
    for number in range(len(graph.nodes)):
        if (writer := nodes[number]).op not in _WRITERS:
            continue
        own, next_output = readers[number, 0], _WRITERS[writer.op]
        if norms := [nodes[reader.node] for reader in own if _needs_moments(nodes[reader.node], reader.role)]:
            writer.attrs["gives_moments"] = "1"
            for norm in norms:
                _add_input(norm, "moments", (number, next_output), like="x")
            next_output += 1
        if not all(reader.role for reader in own):
            continue
        if len(own) > 1:
            writer.attrs["extra_readers"] = str(len(own) - 1)
            nodes.append(Node("BlockGrad", f"{writer.name}_values", {}, [(number, 0)]))
            for placeholder, reader in enumerate(own[1:], next_output):
                _redirect_gradient(nodes[reader.node], reader.role, (len(nodes) - 1, 0), (number, placeholder))
        if bfloat16 and all(_takes_bfloat16(nodes[reader.node], reader.role) for reader in own):
            writer.attrs["stores_bfloat16"] = "1"
    # Each stop-gradient comes right after the node that it reads.
    added = range(len(graph.nodes), len(nodes))
    order = sorted(range(len(nodes)), key=lambda at: nodes[at].inputs[0][0] if at in added else at)
    return Graph(nodes, graph.outputs).select(order)


def _readers(graph: Graph) -> dict[Port, list[_Reader]]:
    readers = defaultdict(list)
    for number, node in enumerate(graph.nodes):
        roles = {node.get(role): role for role in _MAP_ROLES} if node.op.startswith("fused_") else {}
        for index, at in enumerate(node.inputs):
            readers[at].append(_Reader(number, roles.get(index, "")))
    for at in graph.outputs:
        readers[at].append(_Reader(at[0], ""))
    return readers


def _needs_moments(node: Node, role: str) -> bool:
    return role == "x" and "mean" in node.attrs and not node.get("fixed")


def _takes_bfloat16(node: Node, role: str) -> bool:
    """A convolution that gathers patches adds their gradients up in place, which needs float32."""
    return node.op in _WRITERS and not (role == "x" and "im2col" in node.attrs)


def _add_input(node: Node, role: str, at: Port, like: str) -> None:
    """It wants a gradient if the input `like` does."""
    node.attrs[role] = str(len(node.inputs))
    node.attrs["requires_grad"] += node.attrs["requires_grad"][node.get(like)]
    node.inputs.append(at)


def _redirect_gradient(node: Node, role: str, values: Port, placeholder: Port) -> None:
    node.inputs[node.get(role)] = values
    _add_input(node, f"{role}_gradient", placeholder, like=role)
