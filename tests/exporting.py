"""Checks of a net's ONNX file, in ONNX Runtime."""

import mxnet as mx
import numpy as np
import onnxruntime

import resattn
from resattn.inference.export.onnx.conversion import to_onnx


def waves(height, width):
    channel, y, x = np.ogrid[:3, :height, :width]
    return mx.nd.array((np.sin(x * (channel + 1) / 17) + np.cos(y * x / 900 + channel))[None])


def assert_exports(net, size):
    images = mx.nd.concat(waves(*size), -waves(*size), dim=0)
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    session = onnxruntime.InferenceSession(to_onnx(net(mx.sym.var("data")), arrays, size).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"data": images.asnumpy()})[0], net(images).asnumpy(), atol=1e-4)


def assert_run_exports(cli, run, images):
    """The command reports its own check, and its file gives what `predict` gives."""
    assert "onnxruntime agrees" in cli("export", run, "-o", "checked.onnx").out
    model = resattn.load(run)
    pixels = model.crop(images).transpose(0, 3, 1, 2).astype(np.float32)
    found = onnxruntime.InferenceSession("checked.onnx").run(None, {"data": pixels})[0]
    np.testing.assert_allclose(found, model.predict(images), atol=1e-3)
