"""Two ways to quantise the layers of an ONNX model that compute its logits. What follows them stays float32."""

import copy
from collections.abc import Iterable

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnxruntime import quantization

from resattn.base.errors import EngineError
from resattn.base.quiet import ignore_logged_warnings
from resattn.base.temporary import temporary_folder
from resattn.inference.export.graph import LOGITS
from resattn.inference.export.onnx.checks import with_logits
from resattn.net.attention_head import NAME_PREFIX
from resattn.net.graph.nodes import INPUT

# Small layers, such as the stem and depthwise convolutions, lose the most to rounding and save the least.
_FLOAT_FRACTION = 0.04  # of all weights


def fold_constants(proto: ModelProto) -> ModelProto:
    """With each BatchNorm folded into its convolution. ONNX Runtime's basic level adds no operators of its own."""
    with with_logits(proto), temporary_folder(proto.ByteSize()) as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folder / "folded.onnx")
        onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return _like(proto, onnx.load(options.optimized_model_filepath))


def quantize_weights(proto: ModelProto) -> ModelProto:
    """Symmetric int8 weights with a scale for each output channel. The arithmetic stays float32.

    Cast and Mul restore the weights. ONNX Runtime folds those when it loads the file, whereas it would run a
    DequantizeLinear at every call.
    """
    result = ModelProto()
    result.CopyFrom(proto)
    graph = result.graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    layers = [node for node in _ancestors(graph, LOGITS) if node.op_type in ("Conv", "Gemm", "MatMul")]
    axes = {node.input[1]: _output_axis(node) for node in layers if node.input[1] in tensors}
    names = sorted(axes, key=lambda name: np.prod(tensors[name].dims))
    totals = np.cumsum([np.prod(tensors[name].dims) for name in names])
    nodes = []
    for name, total in zip(names, totals, strict=True):
        if total <= _FLOAT_FRACTION * totals[-1]:
            continue
        integers, scales = _round_per_channel(numpy_helper.to_array(tensors[name]), axes[name])
        tensors[name].CopyFrom(numpy_helper.from_array(integers, f"{name}_int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}_scale"))
        nodes.append(helper.make_node("Cast", [f"{name}_int8"], [f"{name}_float"], to=TensorProto.FLOAT))
        nodes.append(helper.make_node("Mul", [f"{name}_float", f"{name}_scale"], [name]))
    del graph.node[:]
    graph.node.extend([*nodes, *proto.graph.node])
    return result


def quantize_static(proto: ModelProto, batches: Iterable[np.ndarray]) -> ModelProto:
    """ONNX Runtime's static quantisation: int8 weights, and uint8 activations whose ranges come from `batches`."""
    proto = copy.deepcopy(proto)
    # An attention head's softmax would magnify the rounding of its scores, and the head costs little.
    nodes = [node for node in _ancestors(proto.graph, LOGITS) if not node.output[0].startswith(NAME_PREFIX)]
    for node in nodes:
        node.name = node.name or node.output[0]
        if node.op_type == "Sum" and len(node.input) == 2:  # only Add has an int8 kernel
            node.op_type = "Add"
    # It writes copies of its own to TMPDIR, and advises to pre-process, which fold_constants has done.
    with with_logits(proto), temporary_folder(3 * proto.ByteSize()) as folder, ignore_logged_warnings():
        source, target = folder / "float.onnx", folder / "int8.onnx"
        onnx.save(proto, source)
        try:
            quantization.quantize_static(
                source,
                target,
                _Reader(batches),
                per_channel=True,
                # x86 processors without VNNI overflow on 8-bit weights, so the score would depend on the machine.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},  # logits in 256 steps would tie
            )
        except Exception as error:  # it has no error type of its own
            raise EngineError(f"ONNX Runtime cannot quantise this net statically ({error!r:.200})") from error
        return _like(proto, onnx.load(target))


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self._feeds = ({INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def _round_per_channel(weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    others = tuple(np.delete(np.arange(weights.ndim), axis))
    scales = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return np.rint(weights / scales).astype(np.int8), scales.astype(np.float32)


def _output_axis(layer: NodeProto) -> int:
    """Of its weight."""
    is_transposed = any(attribute.name == "transB" and attribute.i for attribute in layer.attribute)
    return 0 if layer.op_type == "Conv" or is_transposed else -1


def _ancestors(graph: onnx.GraphProto, tensor: str) -> list[NodeProto]:
    """The nodes that the tensor depends on. ONNX lists nodes in topological order."""
    needed, nodes = {tensor}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    return nodes


def _like(original: ModelProto, rewritten: ModelProto) -> ModelProto:
    """Without the logits' output, and without the shapes and operator sets that ONNX Runtime has listed."""
    rewritten.graph.output.pop()
    del rewritten.graph.value_info[:]
    return helper.make_model(rewritten.graph, opset_imports=original.opset_import, ir_version=original.ir_version)
