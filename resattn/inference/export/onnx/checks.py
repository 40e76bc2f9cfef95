"""How far an ONNX model, run by onnxruntime, is from what `predict` computes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mxnet as mx
import numpy as np
import onnx
import onnxruntime
from mxnet.gluon import HybridBlock

from resattn.data.images import Storage
from resattn.data.preprocessor import Preprocessor
from resattn.data.transform import EvalTransform
from resattn.inference.export.graph import LOGITS
from resattn.inference.export.onnx.preprocessing import IMAGE
from resattn.inference.image_files import stored
from resattn.inference.trained_model import TrainedModel
from resattn.loop.task import infer
from resattn.net.graph.nodes import INPUT


def difference_in_logits(model: TrainedModel, net: HybridBlock, proto: Any) -> float:
    """Against the training net on smooth random images, relative to each image's largest logit or to 1.

    A saturated softmax agrees with almost anything, so the activation is checked apart, on onnxruntime's own logits.
    """
    transform, objective = model.spec.transform, model.objective
    run = logits_session(proto)
    differences = []
    for count in 1, 3:
        coarse = mx.nd.array(np.random.default_rng(count).uniform(0, 255, (count, 3, 4, 4)))
        images = mx.nd.contrib.BilinearResize2D(coarse, height=transform.size[0], width=transform.size[1]).asnumpy()
        mean, std = _normalisation(transform)
        expected = infer(net, mx.nd.array((images[:, transform.channels] - mean) / std))
        outputs, *_, logits = run(images)
        activated = objective.predict(logits)
        differences += [
            np.abs(logits - expected) / np.maximum(1, np.abs(expected).max(axis=1, keepdims=True)),
            np.abs(outputs - activated) / np.maximum(objective.unit, np.abs(activated)),
        ]
    return float(np.concatenate(differences).max())


def difference_in_pixels(transform: EvalTransform, storage: Storage, preprocessing: Any) -> float:
    """In levels of 255, against the path of `predict`, on noise, in which the least shift shows."""
    images = [np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in ((19, 26), (450, 337))]
    normalised = Preprocessor(transform, len(images), mx.cpu())(list(stored(images, storage)))
    mean, std = _normalisation(transform)
    session = _session(preprocessing)
    found = np.concatenate([session.run(None, {IMAGE: image})[0] for image in images])
    return float(np.abs(found[:, transform.channels] - np.rint(normalised.asnumpy() * std + mean)).max())


@contextmanager
def with_logits(proto: onnx.ModelProto) -> Iterator[None]:
    """Make the logits the last output. An output also keeps its name when ONNX Runtime rewrites the graph."""
    proto.graph.output.append(onnx.helper.make_tensor_value_info(LOGITS, onnx.TensorProto.FLOAT, None))
    try:
        yield
    finally:
        proto.graph.output.pop()


def logits_session(proto: onnx.ModelProto, threads: int = 0) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A function from a batch of pixels to the model's outputs, followed by its logits."""
    with with_logits(proto):
        session = _session(proto, threads)
    return lambda pixels: session.run(None, {INPUT: pixels})


def to_pixels(images: np.ndarray, transform: EvalTransform) -> np.ndarray:
    """The exported model's input, from a normalised batch."""
    mean, std = _normalisation(transform)
    return np.ascontiguousarray((images * std + mean)[:, transform.channels], np.float32)


def _normalisation(transform: EvalTransform) -> tuple[np.ndarray, np.ndarray]:
    return np.reshape(transform.mean, (3, 1, 1)), np.reshape(transform.std, (3, 1, 1))


def _session(proto: Any, threads: int = 0) -> Any:
    """With 0 threads, ONNX Runtime chooses how many."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # DALI needs the cores in between
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
