"""Every net by name. The options and `--help` come from here, so MXNet is imported only to build one."""

import difflib
import re
from dataclasses import replace
from typing import Annotated, Any, Literal

from annotated_types import Interval

from resattn.base.errors import NetError
from resattn.base.user_code.part import Part, is_own
from resattn.net.entry import DataDependentInit, Entry, NetOption, PretrainedTrunk
from resattn.net.variant import Combination, MaskActivation, MaskShape, Unit, Variant
from resattn.net.zoo.entries import ZOO_ENTRIES, build_gluoncv

OPTIONS = {
    "num_layers": NetOption(Literal[56, 92, 128, 164, 236, 452], 56, "the depth"),
    "width": NetOption(Annotated[float, Interval(gt=0, le=16)], 1.0, "multiplies all channels"),
    "masks": NetOption(bool, True, "0 leaves the trunks alone, for comparison"),
    "combine": NetOption(Combination, "residual", "(1 + mask) x trunk, or mask x trunk", "masks"),
    "mask_activation": NetOption(
        MaskActivation, "mixed", "a sigmoid, the L2 norm over channels, or a sigmoid of each standardised map", "masks"
    ),
    "mask_shape": NetOption(MaskShape, "hourglass", "down and up again, or three units at the full size", "masks"),
    "unit": NetOption(Unit, "bottleneck", "the residual unit; post-activation is ResNet-50's bottleneck"),
    "residual_stages": NetOption(Literal[2, 3], 2, "how many of the three stages end in a residual unit"),
    "whiten": NetOption(bool, False, "fix the first layer to whiten the training images' patches"),
    "output_scale": NetOption(Annotated[float, Interval(gt=0)], 1.0, "multiplies the outputs"),
    "add_masks": NetOption(
        Annotated[int, Interval(ge=0, le=4)],
        0,
        "give this many of the last stages a soft mask, which starts as 1 everywhere",
        nets="resnet*_v1b/convnext_*/mobilenetv3_*_100/efficientnet_*",
    ),
    "head": NetOption(
        Literal["linear", "attention"],
        "linear",
        "attention adds a residual attention head, for evidence that covers little of the image",
        nets="attention*/resnet*_v1b/convnext_*/mobilenetv3_*_100/efficientnet_*/vit_*/dinov2_*",
    ),
}
_OF_THE_PAPER = ("num_layers", "width", "masks", "combine", "mask_activation", "mask_shape", "unit")
_RESNET_TRUNK = PretrainedTrunk(
    "resnet50_v1b",
    {
        "form": ("imagenet", "ResNet-50's weights need its stem"),
        "width": (1.0, "ResNet-50's weights have one width"),
        "unit": ("post-activation", "ResNet-50's weights are for that unit"),
        "mask_activation": ("mixed", "the others normalise the mask, so one step would take it far from neutral"),
    },
)


def _attention(name: str, outputs: int, photo: bool, num_layers: int, width: float, **variant: Any) -> Any:
    from resattn.net.attention_net import get_attention_cifar, get_attention_net

    return (get_attention_net if photo else get_attention_cifar)(outputs, num_layers, width, Variant(**variant))


def _small(name: str, outputs: int, photo: bool, num_layers: int, width: float, **variant: Any) -> Any:
    from resattn.net.attention_net import get_attention_small

    return get_attention_small(outputs, num_layers, width, Variant(**variant))


def _mini(name: str, outputs: int, photo: bool, whiten: bool, **options: Any) -> Any:
    from resattn.net.mini import get_attention_mini

    return get_attention_mini(outputs, **options, fixed_stem=whiten)


def _pointer(name: str, outputs: int, photo: bool, **options: Any) -> Any:
    from resattn.net.pointer import get_attention_pointer

    return get_attention_pointer(outputs, **options)


def _whiten(net: Any, images: Any) -> None:
    from resattn.net.mini import whiten

    whiten(net, images)


ENTRIES = {
    entry.name: replace(entry, options=(*entry.options, "head"))
    for entry in (
        Entry("attention", _attention, _OF_THE_PAPER, title="attention{num_layers}", trunk=_RESNET_TRUNK),
        Entry("attention_small", _small, _OF_THE_PAPER, title="attention_small{num_layers}"),
        Entry(
            "attention_mini",
            _mini,
            ("width", "masks", "residual_stages", "whiten", "output_scale"),
            data_dependent_init=DataDependentInit("whiten", 1000, _whiten),
        ),
        Entry("attention_pointer", _pointer, ("width", "masks")),
        *ZOO_ENTRIES,
    )
}


def canonical(model: str) -> str:
    """A name in any case is the same net; a path is not."""
    return model if is_own(model) else model.lower()


def nets_with(option: str) -> list[str]:
    return [name for name, entry in ENTRIES.items() if option in entry.options]


def find(model: str) -> Entry:
    """One of `ENTRIES`, the user's own `file.py:function`, or a classifier of GluonCV's zoo. No file is run."""
    if part := Part.named("model", {"model": model}):
        return _own_entry(part)
    if (name := model.lower()) in ENTRIES:
        return ENTRIES[name]
    from resattn.net.zoo.gluoncv_models import classifiers

    zoo = classifiers()
    if zoo.get(name):
        return Entry(name, build_gluoncv)
    if name in zoo:
        raise NetError(f"--model {name} is no image classifier")
    raise NetError(f"--model {model}: there is no such net; {_advice(name, [key for key in zoo if zoo[key]])}")


def _own_entry(part: Part) -> Entry:
    def build(name: str, outputs: int, photo: bool, /, **kwargs: Any) -> Any:
        from resattn.net.own import build_from_file

        return build_from_file(replace(part, kwargs=kwargs), outputs)

    return Entry(part.path.stem, build, from_file=True)


def _advice(name: str, zoo: list[str]) -> str:
    if ":" in name:
        return "a net of your own is given as file.py:function"
    stem = re.sub(r"\W|_", "", name.rpartition("/")[2].partition(".")[0] if "/" in name else name)
    longer = [known for known in (*ENTRIES, *zoo) if stem and re.sub(r"\W|_", "", known).startswith(stem)]
    close = longer or difflib.get_close_matches(name, [*ENTRIES, *zoo], 1)
    return f"did you mean {close[0]}?" if close else "`resattn models` lists them"
