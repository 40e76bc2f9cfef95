"""What ONNX and MXNet's own files share: the net with its normalisation and activation, and its metadata."""

import json
from dataclasses import asdict, replace
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock

from resattn.data.transform import EvalTransform
from resattn.inference.trained_model import TrainedModel
from resattn.net.graph.nodes import INPUT, Graph

LOGITS = "resattn_logits"  # the tensor before the objective's activation


def export_symbol(model: TrainedModel, net: HybridBlock) -> tuple[mx.sym.Symbol, dict[str, mx.nd.NDArray]]:
    """The net between its normalisation and its objective's activation."""
    transform, arrays = model.spec.transform, {}

    def constant(name: str, values: np.ndarray) -> mx.sym.Symbol:
        arrays[name] = mx.nd.array(values)
        return mx.sym.var(name, shape=values.shape)

    images = mx.sym.var(INPUT)
    if transform.bgr:
        images = mx.sym.concat(*(images.slice_axis(axis=1, begin=k, end=k + 1) for k in (2, 1, 0)), dim=1)
    mean, std = (constant(name, np.reshape(getattr(transform, name), (1, 3, 1, 1))) for name in ("mean", "std"))
    logits = Graph.of(net(mx.sym.broadcast_div(mx.sym.broadcast_sub(images, mean), std))).symbol()
    graph = model.objective.activation(mx.sym.identity(logits, name=LOGITS), constant)
    parameters = net.collect_params()
    return graph, arrays | {name: parameters[name].data() for name in graph.list_inputs() if name in parameters}


def metadata(model: TrainedModel) -> dict[str, Any]:
    """`view` says what is left for the caller to do, so that a program which normalises by it changes nothing."""
    transform = plain_transform(model.spec.transform) | {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0), "bgr": False}
    return {
        "classes": model.objective.names,
        "task": model.objective.form.task,
        "objective": model.objective.to_plain(),
        "input": "Float32 RGB from 0 to 255, [images, 3, height, width], resized and cropped as `view` says. "
        "Do not scale or normalise it: the graph does.",
        "view": transform,
        "pixel_range": model.spec.storage.pixel_range,
        "storage": asdict(model.spec.storage),
    }


def plain_transform(transform: EvalTransform) -> dict[str, Any]:
    plain = asdict(replace(transform, interpolation=transform.resize_filter))
    return plain | {"fill": transform.in_rgb().border_fill} if transform.crop_mode == "border" else plain


def metadata_as_text(entries: dict[str, Any]) -> dict[str, str]:
    texts = {name: json.dumps(value, ensure_ascii=False) for name, value in entries.items()}
    return {name: text.encode(errors="backslashreplace").decode() for name, text in texts.items()}
