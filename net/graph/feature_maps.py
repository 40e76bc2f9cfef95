"""Find a net's tensors that have spatial axes: feature maps, with channels first or last, or patch tokens."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from resattn.net.graph.nodes import INPUT, Graph, Node, Port

Shape = tuple[int, ...]
_ON_MAPS = ("Convolution", "Deconvolution", "Pooling", "UpSampling", "Pad")
_RESIZES = ("_contrib_BilinearResize2D", "_contrib_AdaptiveAvgPooling2D")


@dataclass(frozen=True)
class MapLayout:
    """How a tensor's values lie over the image."""

    axes: tuple[int, ...]  # a map's rows and columns, or the one axis of tokens
    grid: tuple[int, ...]  # height and width
    first: int = 0  # the token at which the patches begin, after a class token

    def as_maps(self, values: np.ndarray) -> np.ndarray:
        """[images, channels, height, width]"""
        last = np.moveaxis(values, self.axes, range(-len(self.axes), 0))
        if len(self.axes) == 1:
            last = last[..., self.first : self.first + prod(self.grid)]
        return last.reshape(len(values), -1, *self.grid)


def feature_maps(graph: Graph, size: tuple[int, int]) -> dict[Port, MapLayout]:
    """All that have more than one position, for images of this size."""
    shapes = graph.shapes((2, 3, *size))
    found: dict[Port, MapLayout] = {}
    for port in sorted(shapes):
        if (layout := _follow(graph.nodes[port[0]], shapes[port], shapes, found)) and prod(layout.grid) > 1:
            found[port] = layout
    return found


def last_feature_maps(graph: Graph, size: tuple[int, int]) -> dict[Port, MapLayout]:
    """The last maps before the head: one, or one for each branch.

    A head may read only a class token, so the last patches have no effect. Then it is the last attention's input.
    """
    shapes, found = graph.shapes((2, 3, *size)), feature_maps(graph, size)
    earlier = set(graph.ancestors(at for number, _ in found for at in graph.nodes[number].inputs))
    last = {port: layout for port, layout in found.items() if port[0] not in earlier}
    products = [node for node in graph.nodes if node.op in ("batch_dot", "_linalg_gemm2")]
    if products and any(prod(shapes[port][axis] for axis in own.axes) > prod(own.grid) for port, own in last.items()):
        attention, values = (set(graph.ancestors([at])) for at in products[-1].inputs)
        if shared := [port for port in found if port[0] in attention & values]:
            return {max(shared): found[max(shared)]}
    return last


def _follow(node: Node, shape: Shape, shapes: dict[Port, Shape], found: dict[Port, MapLayout]) -> MapLayout | None:
    if node.op == "null":
        return MapLayout((2, 3), shape[2:]) if node.name == INPUT else None
    if node.op in (*_ON_MAPS, *_RESIZES) and len(shape) == 4 and (node.inputs[0] in found or node.op in _ON_MAPS[:2]):
        return MapLayout((2, 3), shape[2:])
    for position, at in enumerate(node.inputs):
        if not (layout := found.get(at)):
            continue
        before, axes = shapes[at], layout.axes
        if node.op in ("transpose", "SwapAxis"):
            order = _order_of_axes(node, len(shape))
            return replace(layout, axes=tuple(map(order.index, axes)))
        if len(shape) == len(before) and all(shape[axis] == before[axis] for axis in axes):
            return layout
        if node.op == "Concat" and axes == (node.get("dim", 1) % len(shape),):
            return replace(layout, first=layout.first + sum(shapes[each][axes[0]] for each in node.inputs[:position]))
        is_flattened = len(shape) == 3 and axes in ((1, 2), (2, 3)) and shape[axes[0]] == prod(layout.grid)
        if node.op == "Reshape" and is_flattened:
            return replace(layout, axes=axes[:1])
    return None


def _order_of_axes(node: Node, count: int) -> list[int]:
    order = list(range(count))
    if node.op == "transpose":
        return [axis % count for axis in node.get("axes") or order[::-1]]
    one, other = node.get("dim1", 0), node.get("dim2", 0)
    order[one], order[other] = order[other], order[one]
    return order
