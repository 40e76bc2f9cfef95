"""A graph as ONNX, through MXNet's exporter and around what that gets wrong."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mxnet as mx
import onnx
from onnx import numpy_helper

from resattn.base.errors import NetError, cause_of
from resattn.base.quiet import ignore_logged_warnings
from resattn.inference.export.onnx.portability import make_portable
from resattn.net.graph.internals import onnx_exporter
from resattn.net.graph.nodes import INPUT, Graph
from resattn.net.graph.workarounds import with_fixed_resizes

_OPSET, _IR_VERSION = 13, 7  # the newest that the exporter was written for
_LARGE = 4096  # elements
_CHECKER = threading.Lock()  # the process has one set of rules


def to_onnx(symbol: mx.sym.Symbol, arrays: dict[str, mx.nd.NDArray], size: tuple[int, int]) -> Any:
    """A ModelProto whose input is any number of images of this size. `arrays` go by the symbol's names."""
    shape, traced = (3, *size), Graph.of(symbol)
    shapes = traced.shapes((1, *shape))
    symbol = with_fixed_resizes(traced, shapes).symbol()  # the exporter takes no others
    used = {name: arrays[name] for name in symbol.list_inputs() if name != INPUT}
    # The exporter would copy each weight four times, once as a Python list. So it gets the large ones as inputs.
    small = {name: array for name, array in used.items() if array.size < _LARGE}
    inputs = [name for name in symbol.list_inputs() if name not in small]
    fixed, dynamic = (
        [(batch, *shape) if name == INPUT else used[name].shape for name in inputs] for batch in (1, None)
    )
    try:
        with _opset_13_checker(), ignore_logged_warnings():  # of cases that it does not look for
            graph = onnx_exporter().create_onnx_graph_proto(
                symbol, small, fixed, [onnx.TensorProto.FLOAT] * len(inputs), False, _OPSET, True, dynamic
            )
    except (AttributeError, NotImplementedError, onnx.checker.ValidationError) as error:
        raise NetError(f"MXNet cannot write this net as ONNX: {cause_of(error)}") from error
    _drop_zero_biases(graph)
    _drop_unused(graph)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    for name in (name for name in inputs if name != INPUT):
        model.graph.initializer.append(numpy_helper.from_array(used[name].asnumpy(), name))
    make_portable(model, {traced.nodes[number].name: each for (number, _), each in shapes.items()})
    _drop_unused(model.graph)
    return model


@contextmanager
def _opset_13_checker() -> Iterator[None]:
    """The exporter checks its work by the newest rules, under which every mean and LayerNorm is wrong."""
    rules = onnx.checker.DEFAULT_CONTEXT
    with _CHECKER:
        newest, rules.opset_imports = rules.opset_imports, {"": _OPSET}
        try:
            yield
        finally:
            rules.opset_imports = newest


def _drop_zero_biases(graph: Any) -> None:
    """The exporter gives a Dense layer without a bias a scalar 0, on which ONNX Runtime's quantiser fails."""
    scalars = {tensor.name: tensor for tensor in graph.initializer if not tensor.dims}
    for node in graph.node:
        if node.op_type == "Gemm" and node.input[-1] in scalars and not numpy_helper.to_array(scalars[node.input[-1]]):
            node.input.pop()


def _drop_unused(graph: Any) -> None:
    """The exporter lists weights as inputs, and leaves constants that make runtimes warn."""
    used = {name for node in graph.node for name in node.input}
    for entries, wanted in (graph.input, {INPUT}), (graph.initializer, used):
        for number in reversed(range(len(entries))):
            if entries[number].name not in wanted:
                del entries[number]
