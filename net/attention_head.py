"""A residual attention head (Zhu and Wu, arXiv 2108.02456), which keeps small evidence from being averaged away."""

from dataclasses import dataclass
from math import prod
from typing import Any

from mxnet.gluon import Block, HybridBlock, nn

from resattn.net.graph.feature_maps import MapLayout, feature_maps
from resattn.net.graph.internals import share_children
from resattn.net.graph.nodes import Graph, Node, Port, trace
from resattn.net.graph.stored import ATTENTION_SCORES, subnet
from resattn.net.units import Tensor

LINEAR_SHARE = 0.25  # of the logits; the linear head sees deeper features, which makes up for the attention's mistakes
NORM_EPSILON = 1e-6
NAME_PREFIX = "attentionhead"  # Gluon derives it from the class, for the names of its operators
_USUAL_SIZE = 224, 224  # the map is chosen at this size, so that the same weights serve at any other


class AttentionHead(HybridBlock):
    """From [images, positions, channels] to logits: (1 + M) x T, applied to pooling.

    Each output has a score at each position. Its logit is the mean score plus the softmax-weighted mean.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__()
        with self.name_scope():
            self.norm = nn.LayerNorm(epsilon=NORM_EPSILON)
            self.score = nn.Dense(outputs, flatten=False, weight_initializer="zeros", prefix=f"{ATTENTION_SCORES}_")

    def hybrid_forward(self, F: Any, maps: Tensor) -> Tensor:
        scores = self.score(self.norm(maps)).transpose((0, 2, 1))  # [images, outputs, positions]
        return F.mean(scores, axis=2) + F.sum(F.softmax(scores) * scores, axis=2)


@dataclass(frozen=True)
class HeadInput:
    """The feature map that the head reads: the last residual sum before the last downsampling, or else the last map.

    In a ConvNeXt or ResNet that is the end of stage 3, which still has the detail and already has the meaning.
    """

    port: Port
    layout: MapLayout
    shape: tuple[int, ...]

    @staticmethod
    def of(graph: Graph) -> "HeadInput":
        layouts = feature_maps(graph, _USUAL_SIZE)
        sums = [at for at in layouts if graph.nodes[at[0]].op == "elemwise_add"] or [max(layouts)]
        finer = [at for at in sums if prod(layouts[at].grid) > prod(layouts[sums[-1]].grid)]
        port = (finer or sums)[-1]
        return HeadInput(port, layouts[port], graph.shapes((1, 3, *_USUAL_SIZE))[port])

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis]

    @property
    def channel_axis(self) -> int:
        return next(axis for axis in range(1, len(self.shape)) if axis not in self.layout.axes)


def with_head_input(graph: Graph) -> Graph:
    """With that map as one more output, [images, positions, channels]."""
    found, steps = HeadInput.of(graph), list[tuple[str, dict[str, Any]]]()
    if found.channel_axis != len(found.shape) - 1:
        steps.append(("transpose", {"axes": (0, *found.layout.axes, found.channel_axis)}))
    if found.layout.first:
        steps.append(("slice_axis", {"axis": 1, "begin": found.layout.first, "end": None}))
    steps.append(("Reshape", {"shape": (0, -1, found.channels)}))
    nodes, port = list(graph.nodes), found.port
    for op, attrs in steps:
        nodes.append(Node(op, "", {name: str(value) for name, value in attrs.items()}, [port]))
        port = len(nodes) - 1, 0
    return Graph(nodes, [*graph.outputs, port])


def head_input_shape(net: Block, size: tuple[int, int]) -> tuple[int, ...]:
    """The map's height, width and channels, for images of this size."""
    found = HeadInput.of(graph := trace(without_attention_head(net)))
    layout = feature_maps(graph, size).get(found.port)
    return *(layout.grid if layout else (1, 1)), found.channels


class WithAttentionHead(HybridBlock):
    """A classifier with an attention head beside its linear one. Its parameters keep their names."""

    classifier: HybridBlock

    def __init__(self, classifier: HybridBlock, outputs: int) -> None:
        super().__init__()
        object.__setattr__(self, "classifier", classifier)  # not a child, or every name would get a prefix
        share_children(self, classifier)
        self.attention_head = AttentionHead(outputs)

    def hybrid_forward(self, F: Any, x: Tensor) -> Tensor:
        logits, maps = subnet(self.classifier, with_head_input(trace(self.classifier)))(x)
        return blend(logits, self.attention_head(maps))


def blend(linear: Tensor, attention: Tensor) -> Tensor:
    """Of the two heads' logits, in MXNet or NumPy."""
    return linear * LINEAR_SHARE + attention * (1 - LINEAR_SHARE)


def without_attention_head(net: Block) -> Block:
    """On the same parameters."""
    return net.classifier if isinstance(net, WithAttentionHead) else net


def attention_in(graph: Graph) -> Port:
    """The head's weights of the positions, [images, outputs, positions], in the graph of a net that has one."""
    return min(number for number in graph.head().nodes if graph.nodes[number].op == "softmax"), 0
