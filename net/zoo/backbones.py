"""The pretrained nets that `fit` and `audit` choose among, the most accurate and expensive first."""

from typing import NamedTuple


class Backbone(NamedTuple):
    model: str
    side: int
    gmacs: float  # multiply-adds for an image


BACKBONES = [
    Backbone("convnext_tiny", 224, 4.46),
    Backbone("convnext_tiny", 160, 2.27),
    Backbone("convnext_tiny", 128, 1.45),
    Backbone("mobilenetv3_large_100", 224, 0.22),
]
# With a budget, `fit` also tries this one. It was trained without labels, so its strengths are not ConvNeXt's.
RIVAL = Backbone("dinov2_small", 224, 6.12)
# Those whose scores were measured to hold in bfloat16, to within half a point on three public sets.
ACCURATE_IN_BFLOAT16 = ("convnext_tiny",)
