"""How a net sees an image: its size, crop, channel order and normalisation. Imports no DALI."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class EvalTransform:
    """The resize, crop and normalisation for validation and inference."""

    size: tuple[int, int]  # height and width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    photo: bool = False
    crop_ratio: float = 1.0  # of the shorter side, in a photo's centre crop
    interpolation: str = ""  # bilinear or bicubic; unless given, bilinear for photos and bicubic for small images
    bgr: bool = False  # the net sees blue first; `mean` and `std` are in the order that it sees
    # As in timm, the image is resized to size / crop_ratio and then cropped. "center" covers that box, "squash"
    # stretches to it, and "border" fits inside it and is padded with the rounded mean.
    crop_mode: str = "center"

    def at_size(self, side: int) -> "EvalTransform":
        """The same with another shorter side."""
        height, width = (round(old * side / min(self.size)) for old in self.size)
        return replace(self, size=(height, width))

    @property
    def shows_whole_image(self) -> bool:
        return self.crop_mode != "center" and self.crop_ratio == 1

    @property
    def resize_filter(self) -> str:
        # Cubic keeps the contrast of a small image's few pixels.
        return self.interpolation or ("bilinear" if self.photo else "bicubic")

    @property
    def border_fill(self) -> tuple[int, ...]:
        """The colour around an image in the crop mode "border", in the net's order."""
        return tuple(min(max(round(mean), 0), 255) for mean in self.mean)

    @property
    def channels(self) -> slice:
        """Indexes a channel axis from RGB into the net's order, and back."""
        return slice(None, None, -1 if self.bgr else 1)

    def in_rgb(self) -> "EvalTransform":
        """For the same net with its input channels in RGB order, and with the filter named."""
        mean, std = self.mean[self.channels], self.std[self.channels]
        return replace(self, mean=mean, std=std, bgr=False, interpolation=self.resize_filter)


def to_pictures(images: np.ndarray, transform: EvalTransform) -> np.ndarray:
    """Normalised images, channels first, as 8-bit RGB."""
    pixels = np.clip(np.rint(images.transpose(0, 2, 3, 1) * transform.std + transform.mean), 0, 255).astype(np.uint8)
    return pixels[..., transform.channels]
