"""Find the runs of a graph's nodes that one fused operator can compute."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from resattn.net.graph.nodes import Graph, Node, Port

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)  # transposes from NCHW to NHWC, and back
_POINTWISE = {"height": 1, "width": 1, "stride": 1, "pad": 0, "dilation": 1}
_WINOGRAD = {**_POINTWISE, "height": 3, "width": 3, "pad": 1}
_HALVING = {**_POINTWISE, "height": 2, "width": 2, "stride": 2}
_WINOGRAD_CHANNELS, _WIDEST_VECTOR = 8, 16
_MOST_MERGED = 256  # channels; beyond, the zeros between narrow groups cost more than they save
_SWAP_HEADS = (0, 2, 1, 3)
_CONVOLUTIONS = ("convolution", "norm_convolution", "depthwise")


@dataclass(frozen=True)
class Fusion:
    """An operator of convolutions.cc or layers.cc, with its inputs by their roles there."""

    kind: str
    maps: dict[str, Port]
    weights: dict[str, Port] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    channels_last: bool = True  # its maps and its output are NCHW in the net, and must become NHWC for it
    # In predicting, the BatchNorm or layer scale that follows a convolution and is folded into its filters.
    folded: "Fusion | None" = None

    def extended(self, kind: str = "", maps: dict[str, Port] | None = None, **options: Any) -> "Fusion":
        return replace(self, kind=kind or self.kind, maps=self.maps | (maps or {}), options=self.options | options)


class Patterns:
    """Call `fusion` for the nodes in order. A node's fusion may absorb that of an input which nothing else reads."""

    def __init__(self, graph: Graph, shapes: dict[Port, tuple[int, ...]], training: bool, backward: bool) -> None:
        self._nodes, self._shapes, self._training, self._backward = graph.nodes, shapes, training, backward
        self._uses = Counter(at[0] for at in chain(graph.outputs, *(node.inputs for node in graph.nodes)))
        self._found: dict[Port, Fusion] = {}
        self._finders = {
            "Convolution": self._convolution,
            "FullyConnected": self._dense,
            "BatchNorm": self._batch_norm,
            "LayerNorm": self._layer_norm,
            "Activation": self._activation,
            "LeakyReLU": self._activation,
            "clip": self._activation,
            "elemwise_add": self._residual,
            "elemwise_mul": self._product,
            "broadcast_mul": self._scale,
            "Pooling": self._pooling,
            "_contrib_BilinearResize2D": self._resize,
            "Reshape": self._self_attention,
        }

    def fusion(self, number: int, channels_last: bool) -> Fusion | None:
        """`channels_last` says whether an input is already NHWC in the rewritten graph."""
        node = self._nodes[number]
        if node.op not in self._finders or (number, 0) not in self._shapes:
            return None
        if found := self._finders[node.op](node, channels_last):
            if found.channels_last:
                _, channels, rows, columns = self._shapes[number, 0]
                found = found.extended(channels=channels, rows=rows, columns=columns)
            self._found[number, 0] = found
        return found

    def _convolution(self, node: Node, channels_last: bool) -> Fusion | None:
        if not (window := _window(node)):
            return None
        outputs, inputs, _, _ = self._shapes[node.inputs[1]]
        groups = node.get("num_group", 1)
        if groups > 1 and (groups, inputs, window["dilation"]) == (outputs, 1, 1):
            return _weighted("depthwise", node, window | {"depthwise": 1})
        # oneDNN is quick with groups that are whole blocks of 8, and takes ten times as long with others.
        if groups > 1 and (inputs == 1 or inputs % 8 == 0 or max(outputs, inputs * groups) > _MOST_MERGED):
            return None
        layer = _weighted("convolution", node, window | {"groups": groups})
        reads_runs = _has_window(layer, _POINTWISE) or self._is_winograd(layer)
        return self._with_preceding_norm(layer) if reads_runs else layer.extended(im2col=1)

    def _dense(self, node: Node, channels_last: bool) -> Fusion | None:
        """A dense layer on tokens or pixels is a 1 x 1 convolution. The head is too small to matter."""
        if node.get("flatten", True) or len(self._shapes[node.inputs[0]]) < 3:
            return None
        dense = _weighted("convolution", node, {**_POINTWISE, "channels": node.get("num_hidden")})
        return self._with_preceding_norm(replace(dense, channels_last=False))

    def _with_preceding_norm(self, layer: Fusion) -> Fusion:
        norm = self._absorbable(layer.maps["x"], "norm")
        if not norm or "residual" in norm.maps or norm.channels_last != layer.channels_last:
            return layer
        # Winograd's strips overlap, so it computes the norm of many pixels twice. Only a cheap one pays.
        if not _has_window(layer, _POINTWISE) and not (norm.weights and norm.options.get("activation") == "relu"):
            return layer
        return replace(norm.extended("norm_convolution", **layer.options), weights=norm.weights | layer.weights)

    def _batch_norm(self, node: Node, channels_last: bool) -> Fusion | None:
        if not channels_last or node.get("axis", 1) != 1 or node.get("output_mean_var"):
            return None
        options = {
            "eps": node.get("eps", 1e-3),
            "momentum": node.get("momentum", 0.9),
            "scales": int(not node.get("fix_gamma", True)),
            "fixed": int(node.get("use_global_stats", False) or not self._training),
        }
        weights = dict(zip(("gamma", "beta", "mean", "variance"), node.inputs[1:], strict=True))
        layer = self._foldable(node.inputs[0])
        if options["fixed"] and layer and layer.channels_last:
            weights = dict(zip(("gamma", "beta", "running_mean", "running_variance"), node.inputs[1:], strict=True))
            return replace(layer, folded=Fusion("norm", {}, weights, options))
        return Fusion("norm", {"x": node.inputs[0]}, weights, options)

    def _layer_norm(self, node: Node, channels_last: bool) -> Fusion | None:
        x, gamma, beta = node.inputs
        if node.get("axis", -1) not in (-1, len(self._shapes[x]) - 1) or node.get("output_mean_var"):
            return None
        return Fusion("layer_norm", {"x": x}, {"gamma": gamma, "beta": beta}, {"eps": node.get("eps", 1e-5)}, False)

    def _activation(self, node: Node, channels_last: bool) -> Fusion | None:
        name = "relu6" if (node.get("a_min"), node.get("a_max")) == (0, 6) else node.attrs.get("act_type")
        return self._activated(node.inputs[0], name, channels_last) if name in ("relu", "relu6", "gelu") else None

    def _activated(self, x: Port, name: str, channels_last: bool, uses: int = 1) -> Fusion | None:
        if (norm := self._absorbable(x, "norm", uses=uses)) and "activation" not in norm.options:
            return norm.extended(activation=name)
        layer = None if self._backward else self._absorbable(x, *_CONVOLUTIONS, uses=uses)
        if layer and "output_activation" not in layer.options:
            return layer.extended(output_activation=name)
        return (
            Fusion("norm", {"x": x}, {}, {"activation": name}, channels_last)
            if channels_last or x in self._found
            else None
        )

    def _residual(self, node: Node, channels_last: bool) -> Fusion | None:
        for one, other in node.inputs, node.inputs[::-1]:
            layer = self._absorbable(one, "convolution", "norm_convolution", "scale", "norm")
            last_step = "activation" if layer and layer.kind == "norm" else "output_activation"
            if layer and "residual" not in layer.maps and last_step not in layer.options:
                return layer.extended(maps={"residual": other})
        return None

    def _product(self, node: Node, channels_last: bool) -> Fusion | None:
        """x * sigmoid(x), x * hard_sigmoid(x), or (1 + sigmoid(mask)) * trunk."""
        for x, other in node.inputs, node.inputs[::-1]:
            if self._sigmoid_of(other) == x:
                return self._activated(x, "swish", channels_last, uses=2)
            hard = self._single_use(other, "hard_sigmoid")
            if hard and hard.inputs == [x] and (hard.get("alpha"), hard.get("beta", 0.5)) == (1 / 6, 0.5):
                return self._activated(x, "hard_swish", channels_last, uses=2)
            plus = self._single_use(other, "_plus_scalar")
            if channels_last and plus and plus.get("scalar") == 1 and (mask := self._sigmoid_of(plus.inputs[0])):
                return Fusion("gate", {"mask": mask, "trunk": x})
        return None

    def _scale(self, node: Node, channels_last: bool) -> Fusion | None:
        """A product with one factor for each channel, as in squeeze-and-excitation or a layer scale."""
        for x, factors in node.inputs, node.inputs[::-1]:
            shape = self._shapes[x]
            if channels_last and len(shape) == 4 and self._shapes[factors] in ((*shape[:2], 1, 1), (1, shape[1], 1, 1)):
                return Fusion("scale", {"x": x, "factors": factors})
            if not channels_last and x in self._found and self._shapes[factors] == shape[-1:]:
                scale = Fusion("scale", {"x": x}, {"factors": factors}, channels_last=False)
                layer = self._foldable(x)
                return replace(layer, folded=scale) if layer and not layer.channels_last else scale
        return None

    def _pooling(self, node: Node, channels_last: bool) -> Fusion | None:
        x, kind = node.inputs[0], node.attrs.get("pool_type")
        if not channels_last or node.attrs.get("layout") == "NHWC":
            return None
        if node.get("global_pool") and kind in ("max", "avg"):
            whole = _POINTWISE | dict(zip(("height", "width"), self._shapes[x][2:], strict=True))
            return Fusion("max_pool" if kind == "max" else "mean_pool", {"x": x}, {}, whole)
        # Rounding the size up could leave other windows wholly outside the map.
        window, rounds_down = _window(node), node.attrs.get("pooling_convention", "valid") == "valid"
        if kind != "max" or not window or not (rounds_down or window == _HALVING):
            return None
        before = self._absorbable(x, "convolution")
        if window == _HALVING and before and self._is_winograd(before, _WIDEST_VECTOR) and _can_end_in_pool(before):
            return before.extended("convolution_pool")
        return Fusion("max_pool", {"x": x}, {}, window)

    def _resize(self, node: Node, channels_last: bool) -> Fusion | None:
        return Fusion("resize", {"x": node.inputs[0]}) if channels_last and node.get("align_corners", True) else None

    def _self_attention(self, node: Node, channels_last: bool) -> Fusion | None:
        """As net/zoo/vit.py writes it: the heads are split off, attend, and are joined again by this node."""
        weighted_sum = self._single_use(self._swapped(node.inputs[0]), "batch_dot")
        softmax = self._single_use(weighted_sum.inputs[0] if weighted_sum else None, "softmax")
        scores = self._single_use(softmax.inputs[0] if softmax else None, "batch_dot")
        scaling = self._single_use(scores.inputs[0] if scores else None, "_mul_scalar")
        if not (weighted_sum and softmax and scores and scaling) or node.get("shape") != (0, 0, -1):
            return None
        if weighted_sum.attrs or softmax.attrs or scores.attrs != {"transpose_b": "True"}:
            return None
        heads = {"query": scaling.inputs[0], "key": scores.inputs[1], "value": weighted_sum.inputs[1]}
        splits = {role: self._single_use(self._swapped(at), "Reshape") for role, at in heads.items()}
        images, count, tokens, width = self._shapes[heads["query"]]
        maps = {
            role: split.inputs[0] for role, split in splits.items() if split and split.get("shape") == (0, 0, count, -1)
        }
        if [self._shapes[at] for at in maps.values()] != [(images, tokens, count * width)] * 3:
            return None
        return Fusion("self_attention", maps, {}, {"heads": count, "scale": scaling.get("scalar")}, channels_last=False)

    def _is_winograd(self, convolution: Fusion, multiple: int = _WINOGRAD_CHANNELS) -> bool:
        """Whether it runs as a Winograd convolution, and its channels are a multiple of this."""
        outputs, inputs = self._shapes[convolution.weights["filters"]][:2]
        channels = outputs, inputs * convolution.options.get("groups", 1)
        return _has_window(convolution, _WINOGRAD) and not any(count % multiple for count in channels)

    def _swapped(self, at: Port) -> Port | None:
        swap = self._single_use(at, "transpose")
        return swap.inputs[0] if swap and swap.get("axes") == _SWAP_HEADS else None

    def _sigmoid_of(self, at: Port) -> Port | None:
        node = self._single_use(at, "Activation") or self._single_use(at, "sigmoid")
        return node.inputs[0] if node and node.attrs.get("act_type", "sigmoid") == "sigmoid" else None

    def _single_use(self, at: Port | None, op: str) -> Node | None:
        """The node that computes `at`, if it is an `op` and has one reader."""
        return self._nodes[at[0]] if at and self._nodes[at[0]].op == op and self._uses[at[0]] == 1 else None

    def _foldable(self, at: Port) -> Fusion | None:
        """In predicting, the convolution that computes `at`, if nothing has been joined to its end."""
        layer = None if self._backward else self._absorbable(at, *_CONVOLUTIONS)
        is_bare = (
            layer and not layer.folded and "residual" not in layer.maps and "output_activation" not in layer.options
        )
        return layer if is_bare else None

    def _absorbable(self, at: Port, *kinds: str, uses: int = 1) -> Fusion | None:
        """The fusion that computes `at`, if it is of one of these kinds and has no other readers."""
        found = self._found.get(at)
        return found if found and found.kind in kinds and self._uses[at[0]] == uses else None


def _weighted(kind: str, node: Node, options: dict[str, int]) -> Fusion:
    return Fusion(kind, {"x": node.inputs[0]}, dict(zip(("filters", "bias"), node.inputs[1:], strict=False)), options)


def _can_end_in_pool(convolution: Fusion) -> bool:
    """The operator pools before it activates, which gives the same only for ReLU."""
    return "residual" not in convolution.maps and convolution.options.get("output_activation", "relu") == "relu"


def _has_window(layer: Fusion, window: dict[str, int]) -> bool:
    return window.items() <= layer.options.items()


def _window(node: Node) -> dict[str, int]:
    """Empty unless the stride, padding and dilation are each the same along both axes of an NCHW map."""
    kernel = node.get("kernel")
    if node.attrs.get("layout", "None") not in ("NCHW", "None") or not isinstance(kernel, tuple) or len(kernel) != 2:
        return {}
    given = {"stride": node.get("stride"), "pad": node.get("pad"), "dilation": node.get("dilate")}
    if any(pair and pair[0] != pair[1] for pair in given.values()):
        return {}
    return (
        _POINTWISE | {"height": kernel[0], "width": kernel[1]} | {name: pair[0] for name, pair in given.items() if pair}
    )
