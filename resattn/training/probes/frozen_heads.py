"""A net's heads in NumPy, which give its logits from the cached features of its frozen backbone."""

from dataclasses import dataclass

import numpy as np
from mxnet.gluon import Block, Parameter

from resattn.data.split import Split
from resattn.net.attention_head import WithAttentionHead, blend, without_attention_head
from resattn.training.probes.attention import AttentionWeights
from resattn.training.probes.features import Features
from resattn.training.probes.linear import LinearHead, dense_head


@dataclass(frozen=True)
class FrozenHeads:
    linear: LinearHead
    attention: AttentionWeights | None = None

    @staticmethod
    def of(net: Block) -> "FrozenHeads":
        arrays = [parameter.data().asnumpy().astype(np.float32) for parameter in _attention_parameters(net)]
        return FrozenHeads(LinearHead.of(without_attention_head(net)), AttentionWeights(*arrays) if arrays else None)

    def copy_into(self, net: Block) -> None:
        pairs = list(zip(dense_head(without_attention_head(net)), vars(self.linear).values(), strict=False))
        if self.attention:
            pairs += zip(_attention_parameters(net), vars(self.attention).values(), strict=True)
        for parameter, values in pairs:
            parameter.data()[:] = values.astype(parameter.dtype)

    def logits(self, features: Features, split: Split) -> np.ndarray:
        if not self.attention:
            return self.linear(features.of(split))
        attended = np.concatenate(list(map(self.attention, features.maps_in_parts(split))))
        return blend(self.linear(features.of(split)), attended)  # the maps' pass has cached the features too


def _attention_parameters(net: Block) -> list[Parameter]:
    return AttentionWeights.parameters_of(net.attention_head) if isinstance(net, WithAttentionHead) else []
