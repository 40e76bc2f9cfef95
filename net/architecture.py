"""All that is needed to build a net again. Checkpoints store it."""

from dataclasses import dataclass, field, replace
from typing import Any

import mxnet as mx
from mxnet.gluon import HybridBlock

from resattn.base.errors import NetError
from resattn.base.user_code.part import is_own
from resattn.net.attention_head import WithAttentionHead
from resattn.net.entry import DataDependentInit, Entry
from resattn.net.graph.shapes import infer_shapes, initialize
from resattn.net.graph.stored import load_graph
from resattn.net.registry import OPTIONS, canonical, find

# Every checkpoint stores these, whether its net takes them or not.
_ALWAYS_STORED = ("num_layers", "width", "masks", "output_scale")


@dataclass(frozen=True)
class Architecture:
    model: str
    outputs: int
    photo: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # only those that differ from their defaults are kept
    graph: bytes | None = field(default=None, repr=False, compare=False)  # stands in for the user's own file
    kwargs: dict[str, Any] = field(default_factory=dict, compare=False)  # for the function in that file

    def __post_init__(self) -> None:
        changed = {k: v for k, v in self.options.items() if k not in OPTIONS or v != OPTIONS[k].default}
        object.__setattr__(self, "options", changed)
        object.__setattr__(self, "model", canonical(self.model))

    @property
    def entry(self) -> Entry:
        return find(self.model)

    @property
    def name(self) -> str:
        """The name in a run's title, such as attention56."""
        return self.entry.title.format(name=self.entry.name, **self._all_options())

    @property
    def has_attention_head(self) -> bool:
        return self.options.get("head") == "attention"

    @property
    def data_dependent_init(self) -> DataDependentInit | None:
        special = self.entry.data_dependent_init
        return special if special and self._all_options()[special.option] else None

    def build(self, size: tuple[int, int], device: mx.Context, blank: bool = False) -> HybridBlock:
        """The net, initialised, for RGB images of this height and width.

        A `blank` one is for loading weights into and predicting: it has zeros, and no gradients.
        """
        if self.graph is not None:
            return load_graph(self.graph, size, device, self.outputs, blank)
        net = self.construct()
        initialize(net, f"--model {self.model}", size, self.outputs, device, blank)
        return net

    def construct(self) -> HybridBlock:
        """The net without weights."""
        options = {name: value for name, value in self._all_options().items() if name != "head"}
        net = self.entry.build(self.model, self.outputs, self.photo, **options, **self.kwargs)
        return WithAttentionHead(net, self.outputs) if self.has_attention_head else net

    def with_linear_head(self) -> "Architecture":
        return replace(self, options=self.options | {"head": "linear"})

    def require_size(self, net: HybridBlock, size: tuple[int, int]) -> None:
        """Refuse another size of images that the built net cannot take."""
        infer_shapes(net, f"--model {self.model}", size, self.outputs)

    def to_plain(self) -> dict[str, Any]:
        """Without the graph, which is a file of its own."""
        own = {name: OPTIONS[name].default for name in _ALWAYS_STORED} | self.options
        return {"model": self.model, "outputs": self.outputs, "photo": self.photo, **own}

    @staticmethod
    def from_plain(plain: dict[str, Any], graph: bytes | None = None) -> "Architecture":
        """Today's limits on the flags do not apply. The result never runs a user's file."""
        options = dict(plain)
        model, outputs, photo = options.pop("model"), options.pop("outputs"), options.pop("photo", False)
        if is_own(model) and graph is None:
            raise NetError(f"the checkpoint of {model} lacks its graph")
        return Architecture(model, outputs, photo, options, graph)

    def _all_options(self) -> dict[str, Any]:
        own = self.entry.options
        if foreign := [name for name in self.options if name not in own]:
            raise NetError(f"--model {self.model} takes no --{foreign[0].replace('_', '-')}")
        return {name: self.options.get(name, OPTIONS[name].default) for name in own}
