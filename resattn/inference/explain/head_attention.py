"""The attention of a model's attention head, which needs no gradients."""

from collections.abc import Callable

import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.inference.trained_model import TrainedModel
from resattn.loop.task import Batch, forward
from resattn.net.attention_head import attention_in, head_input_shape
from resattn.net.compile import compile_frozen
from resattn.net.graph.nodes import Graph, trace
from resattn.net.graph.stored import subnet


class HeadAttention:
    """It is called as `GradCam` is."""

    def __init__(self, model: TrainedModel) -> None:
        if not model.spec.architecture.has_attention_head:
            raise EngineError(f"{model.path}: this model has no attention head; Grad-CAM serves any net")
        net, size = model.build(), model.spec.transform.size
        graph, self._grid = trace(net), head_input_shape(net, size)[:2]
        both = subnet(net, Graph(graph.nodes, [*graph.outputs, attention_in(graph)]))
        self._network = compile_frozen(both, size, model.info["options"].get("fused", False), consume=True)

    def __call__(self, images: NDArray, choose: Callable[[np.ndarray], list[int]]) -> list[np.ndarray]:
        logits, attention = (each.asnumpy() for each in forward(self._network, Batch((images,), ())))
        return [attention[np.arange(len(logits)), choose(logits)].reshape(-1, *self._grid)]
