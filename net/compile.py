"""The one way from a Gluon net to the function that we run, as `torch.compile` is for a module."""

from collections.abc import Callable
from typing import Any

import mxnet as mx
from mxnet.gluon import Block, HybridBlock
from mxnet.ndarray import NDArray

from resattn.net.fused.rewrite import freeze, fuse
from resattn.net.graph.blocks import walk
from resattn.net.graph.internals import rewrite_when_hybridized
from resattn.net.graph.nodes import Graph
from resattn.net.graph.workarounds import (
    apply_workarounds,
    float16_ports,
    has_faulty_operators,
    imperative_workarounds,
    with_fixed_resizes,
)


def compile_net(net: Block, fused: bool = False, bfloat16: bool = False) -> Callable[..., Any]:
    """Hybridize the net, with workarounds for MXNet's faults, and return what to call in its place.

    On a CPU, `fused` runs a HybridBlock of one input on the fused operators, and so does `bfloat16`, which only they
    have. The parameters stay the net's own. Cast and freeze them first.
    """
    for block in walk(net):
        if isinstance(block, HybridBlock):
            rewrite_when_hybridized(block, _with_workarounds)
    net.hybridize(static_alloc=True, static_shape=True)
    if (fused or bfloat16) and _is_on_cpu(net):
        return fuse(net, bfloat16)
    if isinstance(net, HybridBlock):
        return net

    def run(*inputs: Any) -> Any:
        with imperative_workarounds():
            return net(*inputs)

    return run


def compile_frozen(
    net: HybridBlock, size: tuple[int, int], fused: bool = False, bfloat16: bool = False, consume: bool = False
) -> Callable[..., Any]:
    """As `compile_net`, but only for predicting on images of this size, with weights that will not change.

    It gives the same bits, faster. With `consume`, the net may lose its weights, which halves their memory.
    """
    if (fused or bfloat16) and _is_on_cpu(net):
        return freeze(net, size, bfloat16, consume)
    return compile_net(net)


def _is_on_cpu(net: Block) -> bool:
    return all(device.device_type == "cpu" for device in net.collect_params().list_ctx())


def _with_workarounds(symbol: mx.sym.Symbol, arrays: dict[str, NDArray]) -> tuple[mx.sym.Symbol, bool]:
    """The graph to run, and whether it holds only for inputs of these sizes."""
    graph = Graph.of(symbol)
    if not has_faulty_operators(graph):
        return symbol, False
    ports = graph.ports()
    known = {name: array.shape for name, array in arrays.items()}
    inferred = Graph(graph.nodes, ports).symbol().infer_shape_partial(**known)[1]
    shapes = {port: shape or () for port, shape in zip(ports, inferred, strict=True)}
    float16 = float16_ports(graph, {name: array.dtype for name, array in arrays.items()})
    on_cpu = all(array.context.device_type == "cpu" for array in arrays.values())
    fixed = with_fixed_resizes(graph, shapes, only_like=True)
    rewritten = apply_workarounds(fixed, shapes, float16, on_cpu)
    return symbol if rewritten == graph else rewritten.symbol(), fixed != graph
