"""Outputs beside the logits: those that a user's net returns for its loss, and the attention masks.

Everywhere but in the training loop, a net has one output. So checkpoints, exports and explanations need not know.
"""

from functools import partial
from typing import Any

from mxnet.gluon import HybridBlock

from resattn.net.graph.blocks import parameter_paths
from resattn.net.graph.internals import own_parameters, share_children
from resattn.net.graph.masks import find_masks
from resattn.net.graph.nodes import Graph, Port, trace
from resattn.net.units import Tensor


class LogitsOnly(HybridBlock):
    """The first output of a net that has several. Its layers and parameters are that net's, under the same names."""

    def __init__(self, whole: HybridBlock) -> None:
        super().__init__()
        object.__setattr__(self, "whole", whole)  # Gluon would make it a child, and so a step in every name
        share_children(self, whole)
        for name, parameter in own_parameters(whole).items():
            setattr(self, name, parameter)
        self.params.update(whole.params)

    def hybrid_forward(self, F: Any, x: Tensor, **own: Tensor) -> Tensor:
        return self.whole(x)[0]


def whole_of(net: HybridBlock) -> HybridBlock:
    """The net with all of the outputs that its author gave it."""
    return net.whole if isinstance(net, LogitsOnly) else net


class _Tapped(HybridBlock):
    """It is traced only when it is compiled, so that freezing, casting and synchronising the net still take effect."""

    def __init__(self, net: HybridBlock, size: tuple[int, int]) -> None:
        super().__init__()
        self.net, self._size = net, size

    def _masks(self, graph: Graph) -> list[list[Port]]:
        return [[each.mask for each in stage] for stage in find_masks(graph, parameter_paths(self.net), self._size)]


class WithLossOutputs(_Tapped):
    """The logits, the net's further outputs, and with `masks` those of all its attention modules."""

    def __init__(self, net: HybridBlock, size: tuple[int, int], masks: bool) -> None:
        super().__init__(net, size)
        self._has_masks, self._returned = masks, len(trace(whole_of(net)).outputs)

    def for_loss(self, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """With the masks together, as the last item."""
        return (*outputs[: self._returned], outputs[self._returned :]) if self._has_masks else outputs

    def hybrid_forward(self, F: Any, x: Tensor) -> list[Tensor]:
        outputs = whole_of(self.net)(x)
        graph = Graph.of(F.Group(list(outputs)))
        masks = [mask for stage in self._masks(graph) for mask in stage] if self._has_masks else []
        return list(Graph(graph.nodes, [*graph.outputs, *masks]).symbol())


class WithMaskMoments(_Tapped):
    """The logits, and for each stage's last mask every channel's mean and variance over the positions."""

    def hybrid_forward(self, F: Any, x: Tensor) -> list[Tensor]:
        graph = Graph.of(self.net(x))
        logits, *masks = Graph(graph.nodes, [*graph.outputs, *(stage[-1] for stage in self._masks(graph))]).symbol()
        pooled = partial(F.Pooling, kernel=(1, 1), global_pool=True, pool_type="avg")
        outputs = [logits]
        for mask in (F.cast(each, dtype="float32") for each in masks):
            mean = pooled(mask)
            outputs += [mean, pooled(F.square(F.broadcast_sub(mask, mean)))]
        return outputs
