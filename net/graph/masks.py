"""Where a net's attention masks are in its graph."""

from collections.abc import Iterator
from typing import NamedTuple

from resattn.net.graph.nodes import Graph, Port


class Masking(NamedTuple):
    trunk: Port
    mask: Port
    product: Port


def find_masks(graph: Graph, paths: dict[str, str], size: tuple[int, int]) -> list[list[Masking]]:
    """For each stage, the products of a mask and a trunk. A stage is one shape of feature map.

    `paths` is from `parameter_paths`. In a stored graph, only those names show which factor is which.
    """
    shapes = graph.shapes((2, 3, *size))
    stages: dict[tuple[int, ...], list[Masking]] = {}
    for each in _products(graph, paths):
        if all(len(shapes[port]) == 4 for port in each):
            stages.setdefault(shapes[each.product], []).append(each)
    return list(stages.values())


def _products(graph: Graph, paths: dict[str, str]) -> Iterator[Masking]:
    def owners(port: Port) -> set[str]:
        """For each parameter behind the port, the `mask` or `trunk` block that it is in, or else its own path."""
        names = (graph.nodes[number].name for number in graph.ancestors([port]))
        return {_owner(f".{paths[name]}") for name in names if name in paths}

    def is_mask(mask: Port, trunk: Port) -> bool:
        of_mask, of_trunk = owners(mask), owners(trunk)
        if only_mask := of_mask - of_trunk:
            return all(owner.endswith(".mask.") for owner in only_mask)
        only_trunk = of_trunk - of_mask  # a mask without parameters is known by the trunk that it multiplies
        return len(only_trunk) == 1 and only_trunk.pop().endswith(".trunk.")

    for number, node in enumerate(graph.nodes):
        if node.op not in ("elemwise_mul", "broadcast_mul"):
            continue
        for mask, trunk in (node.inputs, node.inputs[::-1]):
            if is_mask(mask, trunk):
                last = graph.nodes[mask[0]]
                yield Masking(trunk, last.inputs[0] if last.op == "_plus_scalar" else mask, (number, 0))
                break


def _owner(path: str) -> str:
    for block in ".mask.", ".trunk.":
        if block in path:
            return path.partition(block)[0] + block
    return path
