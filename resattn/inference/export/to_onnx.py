"""`export --format onnx`."""

import copy
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx

from resattn.base.errors import EngineError
from resattn.base.outputs import mark, write_output
from resattn.inference.export.graph import export_symbol, metadata, metadata_as_text
from resattn.inference.export.onnx.checks import difference_in_logits, difference_in_pixels
from resattn.inference.export.onnx.conversion import to_onnx
from resattn.inference.export.onnx.int8 import quantize
from resattn.inference.export.onnx.ood import add_unknown_output
from resattn.inference.export.onnx.predict_script import predict_script
from resattn.inference.export.onnx.preprocessing import preprocessor, put_in_front
from resattn.inference.export.options import Exported, ExportOptions
from resattn.inference.trained_model import TrainedModel
from resattn.net.attention_head import attention_in, head_input_shape
from resattn.net.graph.nodes import Graph

TOLERANCE = 1e-4
_MAX_PIXEL_ERROR = 3  # of 255: each of the two resizes may round the other way, and a cubic filter overshoots


def export_onnx(model: TrainedModel, path: Path, options: ExportOptions) -> Exported:
    """Written only if onnxruntime agrees with MXNet."""
    transform, storage, entries = model.spec.transform, model.spec.storage, metadata(model)
    graph, arrays = export_symbol(model, net := model.build(mx.cpu()))
    proto = to_onnx(graph, arrays, transform.size)
    if not (difference := difference_in_logits(model, net, proto)) <= TOLERANCE:
        raise EngineError(f"{path}: not written, since onnxruntime's logits differ from MXNet's by {difference:.1e}")
    check = f"onnxruntime agrees with MXNet's logits to {difference:.0e}"
    if model.detector:
        add_unknown_output(proto, graph, model.detector)
    if model.spec.architecture.has_attention_head:
        grid = head_input_shape(net, transform.size)[:2]
        _add_attention_output(proto, Graph.of(graph), (model.objective.outputs, *grid))
        entries["attention"] = {name: getattr(transform, name) for name in ("size", "crop_ratio", "crop_mode")}
    files = {}
    if quantized := quantize(model, proto, options, path) if options.int8 else None:
        proto = copy.deepcopy(quantized.after.proto)
        check = f"before quantisation, {check}"
    if options.preprocess:
        front = preprocessor(transform, storage)
        alone = onnx.helper.make_model(front, opset_imports=proto.opset_import, ir_version=proto.ir_version)
        if not (levels := difference_in_pixels(transform, storage, alone)) <= _MAX_PIXEL_ERROR:
            raise EngineError(f"{path}: not written, since its resizing differs from predict's by {levels:.0f} of 255")
        put_in_front(front, proto)
        check += f", and its resized pixels with predict's to {levels:.0f} of 255"
        del entries["view"]  # whoever followed it would crop twice
        entries["input"] = (
            "One decoded image of any size: uint8 RGB, [height, width, 3], upright, with white behind any "
            "transparency, and with values of over 8 bits scaled from `pixel_range` to 0 to 255. "
            f"The graph resizes and normalises it. {script_path(path).name} does the decoding."
        )
        files[script_path(path)] = predict_script(path.name).encode()
    onnx.helper.set_model_props(proto, metadata_as_text(entries))
    proto.producer_name = mark("export")
    files = {path: proto.SerializeToString(), **files}
    for each, content in files.items():
        write_output("export", each, content)
    report = quantized.report(proto.ByteSize() - quantized.after.proto.ByteSize()) if quantized else ""
    return Exported(list(files), check, report)


def _add_attention_output(proto: onnx.ModelProto, graph: Graph, shape: tuple[int, ...]) -> None:
    """[images, outputs, height, width]. MXNet's exporter names a tensor after its node."""
    weights = graph.nodes[attention_in(graph)[0]].name
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, *shape]), "attention_shape"))
    proto.graph.node.append(onnx.helper.make_node("Reshape", [weights, "attention_shape"], ["attention"], "attention"))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("attention", onnx.TensorProto.FLOAT, [None, *shape]))


def script_path(path: Path) -> Path:
    stem = path.stem if path.suffix.lower() == ".onnx" else path.name
    return path.parent / f"{stem}_predict.py"
