"""Checks of a net's ONNX file, in ONNX Runtime."""

import mxnet as mx
import numpy as np
import onnxruntime

from resattn.inference.export.onnx.conversion import to_onnx


def waves(height, width):
    channel, y, x = np.ogrid[:3, :height, :width]
    return mx.nd.array((np.sin(x * (channel + 1) / 17) + np.cos(y * x / 900 + channel))[None])


def assert_exports(net, size):
    images = mx.nd.concat(waves(*size), -waves(*size), dim=0)
    arrays = {name: parameter.data() for name, parameter in net.collect_params().items()}
    session = onnxruntime.InferenceSession(to_onnx(net(mx.sym.var("data")), arrays, size).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"data": images.asnumpy()})[0], net(images).asnumpy(), atol=1e-4)
