"""Residual Attention Networks (Wang et al., arXiv 1704.06904) in PyTorch. Needs torch, safetensors, NumPy and Pillow.

    net = load()                                    # from config.json and model.safetensors beside this file
    logits = net(preprocess(Image.open("photo.jpg"), net.config)[None])
    outputs = postprocess(logits, net.config)       # in the order of net.config["classes"]
    save(net)                                       # after training; `resattn train --init-from FOLDER` reads it

The parameters have the names of resattn's Gluon nets. Keep them, if the weights are to go back.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

FOLDER = Path(__file__).parent
# Units before and after a module's branches, in its trunk, and between its mask's poolings; modules in each stage.
DEPTHS = {
    56: (1, 2, 1, (1, 1, 1)),
    92: (1, 2, 1, (1, 2, 3)),
    128: (1, 2, 1, (3, 3, 3)),
    164: (1, 2, 1, (4, 4, 4)),
    236: (1, 2, 1, (6, 6, 6)),
    452: (2, 4, 3, (6, 6, 6)),
}


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def norm_relu(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]


def scaled(channels: int, width: float, multiple: int = 4) -> int:
    return max(multiple, multiple * round(channels * width / multiple))


def resize_like(small: Tensor, large: Tensor) -> Tensor:
    return functional.interpolate(small, large.shape[2:], mode="bilinear", align_corners=True)


class Bottleneck(nn.Module):
    """The pre-activation unit of ResNet v2."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, downsample: bool = False) -> None:
        super().__init__()
        inner = outputs // 4
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, inner)
        self.bn2, self.conv2 = nn.BatchNorm2d(inner), conv(inner, inner, 3, stride)
        self.bn3, self.conv3 = nn.BatchNorm2d(inner), conv(inner, outputs)
        self.downsample = conv(inputs, outputs, 1, stride) if downsample else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.bn1(x).relu_()
        out = self.conv2(self.bn2(self.conv1(active)).relu_())
        return self.conv3(self.bn3(out).relu_()) + (self.downsample(active) if self.downsample else x)


class PostActivationBottleneck(nn.Module):
    """The unit of torchvision's ResNet-50."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1, downsample: bool = False) -> None:
        super().__init__()
        inner = outputs // 4
        self.conv1, self.bn1 = conv(inputs, inner), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = conv(inner, inner, 3, stride), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = conv(inner, outputs), nn.BatchNorm2d(outputs)
        projection = [conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if downsample else []
        self.downsample = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return (self.bn3(self.conv3(out)) + self.downsample(x)).relu_()


class MultiPathUnit(nn.Module):
    """A pre-activation unit that concatenates several paths. Each path is a list of convolutions."""

    def __init__(self, paths: list[list[nn.Conv2d]], outputs: int, stride: int, downsample: bool) -> None:
        super().__init__()
        inputs = paths[0][0].in_channels
        self.activate = nn.Sequential(*norm_relu(inputs))
        self.paths = nn.ModuleList(
            nn.Sequential(*(layer for each in path for layer in (each, *norm_relu(each.out_channels))))
            for path in paths
        )
        self.merge = conv(sum(path[-1].out_channels for path in paths), outputs)
        self.downsample = conv(inputs, outputs, 1, stride) if downsample else None

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        merged = self.merge(torch.cat([path(active) for path in self.paths], dim=1))
        return merged + (self.downsample(active) if self.downsample else x)


def resnext_unit(inputs: int, outputs: int, stride: int = 1, downsample: bool = False) -> nn.Module:
    inner = scaled(outputs, 0.5)
    path = [conv(inputs, inner), conv(inner, inner, 3, stride, groups=math.gcd(32, inner // 4))]
    return MultiPathUnit([path], outputs, stride, downsample)


def inception_unit(inputs: int, outputs: int, stride: int = 1, downsample: bool = False) -> nn.Module:
    inner = scaled(outputs, 0.125)
    paths = [
        [conv(inputs, inner, 1, stride)],
        [conv(inputs, inner), conv(inner, inner, 3, stride)],
        [conv(inputs, inner), conv(inner, inner, 3, stride), conv(inner, inner, 3)],
    ]
    return MultiPathUnit(paths, outputs, stride, downsample)


UNITS: dict[str, Any] = {
    "bottleneck": Bottleneck,
    "post-activation": PostActivationBottleneck,
    "resnext": resnext_unit,
    "inception": inception_unit,
}


def units(channels: int, count: int, unit: str) -> nn.Sequential:
    return nn.Sequential(*(UNITS[unit](channels, channels) for _ in range(count)))


class Hourglass(nn.Module):
    """Downsamples the feature map `levels` times, then upsamples it to the input's size."""

    def __init__(self, channels: int, levels: int, r: int, unit: str) -> None:
        super().__init__()
        self.down = nn.Sequential(nn.MaxPool2d(3, 2, 1), units(channels, r, unit))
        self.inner = Hourglass(channels, levels - 1, r, unit) if levels > 1 else None
        self.skip = units(channels, 1, unit) if levels > 1 else None
        self.up = units(channels, r, unit)

    def forward(self, x: Tensor) -> Tensor:
        small = self.down(x)
        if self.inner and self.skip:
            small = self.inner(small) + self.skip(small)
        return resize_like(self.up(small), x)


class MaskActivation(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "channel":
            return x * (x.square().sum(1, keepdim=True) + 1e-5).rsqrt()
        if self.kind == "spatial":
            x = functional.layer_norm(x, x.shape[2:])
        return x.sigmoid()


class Attention(nn.Module):
    """(1 + mask(x)) * trunk(x), or with `combine="naive"` mask(x) * trunk(x). Without a mask, trunk(x)."""

    def __init__(self, trunk: nn.Module, mask: nn.Module | None, combine: str = "residual") -> None:
        super().__init__()
        self.trunk, self.mask, self.combine = trunk, mask, combine

    def forward(self, x: Tensor) -> Tensor:
        if self.mask is None:
            return self.trunk(x)
        weights = 1 + self.mask(x) if self.combine == "residual" else self.mask(x)
        return weights * self.trunk(x)


class Classifier(nn.Module):
    config: dict[str, Any]  # set by `load`

    def __init__(self, features: list[nn.Module], output: nn.Linear) -> None:
        super().__init__()
        self.features, self.output = nn.Sequential(*features), output

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.features(x).flatten(1))


def attention_net(
    outputs: int = 10,
    form: str = "cifar",  # or imagenet, or small for the paper's own CIFAR nets
    num_layers: int = 56,
    width: float = 1.0,
    masks: bool = True,
    combine: str = "residual",
    mask_activation: str = "mixed",
    mask_shape: str = "hourglass",
    unit: str = "bottleneck",
) -> Classifier:
    p, t, r, modules = DEPTHS[num_layers]

    def soft_mask(channels: int, levels: int) -> nn.Module:
        body = units(channels, 3, unit) if mask_shape == "local" else Hourglass(channels, levels, r, unit)
        head = [layer for _ in range(2) for layer in (*norm_relu(channels), conv(channels, channels))]
        return nn.Sequential(body, *head, MaskActivation(mask_activation))

    base = {"imagenet": 64, "cifar": 32, "small": 16}[form]
    channels = scaled(base, width)
    if form == "imagenet":
        layers = [conv(3, channels, 7, 2), *norm_relu(channels), nn.MaxPool2d(3, 2, 1)]
    elif form == "cifar":
        layers = [conv(3, channels, 3), *norm_relu(channels)]
    else:
        layers, modules = [conv(3, channels, 3)], (sum(modules) // 3,) * 3
    for stage, count in enumerate(modules):
        inputs, channels = channels, scaled(4 * base * 2**stage, width)
        layers.append(UNITS[unit](inputs, channels, stride=2 if stage else 1, downsample=True))
        for _ in range(count):
            attention = Attention(units(channels, t, unit), soft_mask(channels, 3 - stage) if masks else None, combine)
            layers.append(nn.Sequential(units(channels, p, unit), attention, units(channels, p, unit)))
        if form == "small":
            layers.append(UNITS[unit](channels, channels))
    if form != "small":
        inputs, channels = channels, scaled(32 * base, width)
        layers += [UNITS[unit](inputs, channels, stride=2, downsample=True), units(channels, 2, unit)]
    if unit != "post-activation":
        layers += norm_relu(channels)
    return Classifier([*layers, nn.AdaptiveAvgPool2d(1)], nn.Linear(channels, outputs))


# Two shallow nets for small images: attention_mini and attention_pointer.


def halve() -> nn.Module:
    return nn.MaxPool2d(2, 2, ceil_mode=True)


def norm(channels: int, learn_scale: bool = False) -> nn.Module:
    layer = nn.BatchNorm2d(channels, momentum=0.2)
    layer.weight.requires_grad = learn_scale
    return layer


class PooledMask(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        inner = channels // 4
        narrow = [conv(channels, inner), norm(inner), nn.GELU()]
        self.body = nn.Sequential(halve(), *narrow, conv(inner, channels), norm(channels))

    def forward(self, x: Tensor) -> Tensor:
        return resize_like(self.body(x), x).sigmoid()


class Residual(nn.Module):
    def __init__(self, branch: nn.Module) -> None:
        super().__init__()
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


def attention_mini(
    outputs: int, width: float, masks: bool, whiten: bool, output_scale: float, residual_stages: int = 2
) -> Classifier:
    channels = 16
    layers = [nn.Conv2d(3, channels, 2, bias=False).requires_grad_(not whiten), nn.ReLU()]
    for stage, base in enumerate((32, 96, 160)):
        inputs, channels = channels, scaled(base, width, 8)
        layers += [conv(inputs, channels, 3), halve(), norm(channels), nn.GELU()]
        if stage >= 3 - residual_stages:
            trunk = nn.Sequential(conv(channels, channels, 3), norm(channels), nn.GELU())
            layers.append(Residual(Attention(trunk, PooledMask(channels)) if masks and stage else trunk))
    tail = scaled(512, width, 8)
    layers += [conv(channels, tail), nn.AdaptiveMaxPool2d(1), norm(tail), nn.GELU(), Scale(output_scale)]
    return Classifier(layers, nn.Linear(tail, outputs, bias=False))


class PointingMask(nn.Module):
    """A softmax over the positions, scaled to a mean of 1."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(channels, 16), nn.InstanceNorm2d(16, affine=True), nn.ReLU(), conv(16, 1, 3))
        self.body[1].weight.requires_grad = False

    def forward(self, x: Tensor) -> Tensor:
        scores = self.body(x)
        return scores.flatten(2).softmax(2).reshape_as(scores) * (x.shape[2] * x.shape[3])


def attention_pointer(outputs: int, width: float, masks: bool) -> Classifier:
    first, second, third = (scaled(channels, width, 8) for channels in (16, 32, 64))
    layers = [nn.Conv2d(3, first, 4, 2, 1, bias=False), norm(first, True), nn.GELU()]
    layers += [conv(first, second, 3), halve(), norm(second, True), nn.GELU()]
    for inputs in second, third:
        layers += [conv(inputs, third, 3), norm(third, True), nn.GELU()]
    layers.append(Attention(nn.Identity(), PointingMask(third) if masks else None, "naive"))
    return Classifier([*layers, nn.AdaptiveAvgPool2d(1), norm(third, True)], nn.Linear(third, outputs))


# The exported folder.


def build(model: str, outputs: int = 10, photo: bool = False, **options: Any) -> Classifier:
    """An untrained net, from the `architecture` in config.json, initialised as resattn does."""
    if model == "attention":
        net = attention_net(outputs, "imagenet" if photo else "cifar", **options)
    elif model == "attention_small":
        net = attention_net(outputs, "small", **options)
    else:
        net = (attention_mini if model == "attention_mini" else attention_pointer)(outputs, **options)
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_normal_(layer.weight, nn.init.calculate_gain("leaky_relu", 0.25))  # MXNet's MSRAPrelu
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    for layer in net.modules():
        if isinstance(layer, PointingMask):
            nn.init.zeros_(layer.body[-1].weight)  # the mask starts uniform
    return net


def load(folder: str | Path = FOLDER) -> Classifier:
    """The trained net, in eval mode."""
    config = json.loads(Path(folder, "config.json").read_bytes())
    net = build(**config["architecture"])
    net.load_state_dict(load_file(Path(folder, "model.safetensors")))
    net.config = config
    return net.eval()


def save(net: nn.Module, path: str | Path = FOLDER / "model.safetensors") -> None:
    save_file({name: tensor.contiguous() for name, tensor in net.state_dict().items()}, path)


def preprocess(image: Image.Image, config: dict[str, Any]) -> Tensor:
    """Resize, crop and normalise an 8-bit image as in validation, to [3, height, width]."""
    view, storage = config["view"], config["storage"]
    image = ImageOps.exif_transpose(image).convert("RGBA")
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    if storage["center_crop"]:
        image = ImageOps.fit(image, (min(image.size), min(image.size)))
    if shorter := storage["resize"] or min(storage["shrink"] or 0, *image.size):  # as the training set was packed
        width, height = (side * shorter // min(image.size) for side in image.size)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    size = np.array(view["size"][::-1])
    scale = np.rint(size / view["crop_ratio"]) / image.size
    if view["crop_mode"] != "squash":
        scale = scale.min() if view["crop_mode"] == "border" else scale.max()
    width, height = (max(1, int(side + 0.5)) for side in scale * np.array(image.size))
    resized = image.resize((width, height), Image.Resampling[view["interpolation"].upper()])
    left, top = (int(margin + math.copysign(0.5, margin)) for margin in (size - resized.size) / 2)
    canvas = Image.new("RGB", tuple(size.tolist()), tuple(round(mean) for mean in view["mean"]))
    canvas.paste(resized, (left, top))
    return torch.from_numpy((np.array(canvas) - view["mean"]) / view["std"]).float().permute(2, 0, 1)


def postprocess(logits: Tensor, config: dict[str, Any]) -> Tensor:
    """What `resattn predict` gives: calibrated probabilities, a grade's rank, or numbers in their own units."""
    objective = config["objective"]
    if objective["kind"] == "classes":
        return (logits / objective["temperature"]).softmax(1)
    if objective["kind"] == "tags":
        return (logits / objective["temperature"]).sigmoid()
    if objective["kind"] == "numbers":  # the net learns standardised targets
        return logits * logits.new_tensor(objective["std"]) + logits.new_tensor(objective["mean"])
    return logits
