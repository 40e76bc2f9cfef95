"""The detector of model/ood.py in ONNX's operators, as a model's second output."""

import copy
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from resattn.data.splits.neighbours import SMALLEST_NORM
from resattn.inference.export.graph import LOGITS
from resattn.inference.export.onnx.checks import logits_session
from resattn.model.ood import Detector
from resattn.net.graph.nodes import Graph
from resattn.net.graph.stored import with_features

UNKNOWN = "unknown"  # the output's name, and the start of the name of each node behind it


def add_unknown_output(proto: Any, symbol: mx.sym.Symbol, detector: Detector) -> None:
    """Add `unknown`: bool, [images]. `proto` is the ModelProto that was made from `symbol`."""
    add, statistics = _Builder(proto.graph), detector.statistics
    features = _features(add, Graph.of(symbol))
    points = add("Div", features, add("Max", add("ReduceL2", features, axes=[1]), np.float32(SMALLEST_NORM)))
    weights, biases = statistics.linear_terms()
    nearest = add("ReduceMin", add("Add", add("MatMul", points, weights), biases), axes=[1])
    squares = add("ReduceSumSquare", points, axes=[1])
    along_axes = add("ReduceSumSquare", add("MatMul", points, statistics.axes), axes=[1])
    score = add("Add", add("Sub", squares, along_axes), nearest)
    if detector.margin_weight:
        score = add("Sub", score, add("Mul", _top_two_gap(add), np.float32(detector.margin_weight)))
    # Flattened last, since OpenCV computes wrongly on a tensor of one axis.
    add("Reshape", add("Greater", score, np.float32(detector.threshold)), np.array([-1]))
    proto.graph.node[-1].output[0] = UNKNOWN
    proto.graph.output.append(helper.make_tensor_value_info(UNKNOWN, TensorProto.BOOL, [None]))


def match_threshold(original: Any, quantized: Any, batches: Sequence[np.ndarray]) -> None:
    """Quantisation noise adds to every distance, so move the threshold as the scores of these images have moved."""
    before, after = (_scores(proto, batches) for proto in (original, quantized))
    stretch = after.std() / before.std() if before.std() else 1.0
    threshold = _threshold(quantized)
    moved = after.mean() + stretch * (numpy_helper.to_array(threshold) - before.mean())
    threshold.CopyFrom(numpy_helper.from_array(np.asarray(moved, np.float32), threshold.name))


def _comparison(proto: Any) -> Any:
    return next(node for node in reversed(proto.graph.node) if node.op_type == "Greater")


def _threshold(proto: Any) -> Any:
    name = _comparison(proto).input[1]
    return next(tensor for tensor in proto.graph.initializer if tensor.name == name)


def _scores(proto: Any, batches: Sequence[np.ndarray]) -> np.ndarray:
    proto = copy.deepcopy(proto)
    proto.graph.output.append(helper.make_tensor_value_info(_comparison(proto).input[0], TensorProto.FLOAT, None))
    run = logits_session(proto)
    return np.concatenate([run(batch)[-2] for batch in batches])


class _Builder:
    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node, and return its output. An input is a tensor's name or a constant."""
        name = f"{UNKNOWN}_{len(self.graph.node)}"
        names = [each if isinstance(each, str) else f"{name}_constant{at}" for at, each in enumerate(inputs)]
        for each, own in zip(inputs, names, strict=True):
            if not isinstance(each, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(each), own))
        self.graph.node.append(helper.make_node(op, names, [f"{name}_output"], name, **attributes))
        return f"{name}_output"


def _top_two_gap(add: _Builder) -> str:
    """Without TopK, which OpenCV cannot load."""
    gaps = add("Sub", add("ReduceMax", LOGITS, axes=[1]), LOGITS)
    is_best = add("Sub", np.float32(1), add("Sign", gaps))
    smallest = add("ReduceMin", add("Add", gaps, add("Mul", is_best, add("ReduceMax", gaps, axes=[1]))), axes=[1])
    has_no_tie = add("Relu", add("Sub", np.float32(2), add("ReduceSum", is_best, np.array([1]))))
    return add("Mul", smallest, has_no_tie)


def _features(add: _Builder, graph: Graph) -> str:
    """Repeat the nodes that `with_features` appends. MXNet's exporter names a tensor after its node."""
    tensors = {name for node in add.graph.node for name in node.output}
    names = {}
    for number, output in graph.ports():
        name = graph.nodes[number].name
        names[number, output] = name if name in tensors else f"{name}{output}"  # a node of several outputs
    extended = with_features(graph)
    for number, node in list(enumerate(extended.nodes))[len(graph.nodes) :]:
        inputs = [names[port] for port in node.inputs]
        if node.op == "Pooling":
            names[number, 0] = add("GlobalAveragePool", *inputs)
        else:
            names[number, 0] = add(node.op, *inputs, axis=1)  # Flatten or Concat
    return names[extended.outputs[-1]]
