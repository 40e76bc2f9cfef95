"""The DALI graph from encoded images to what the net sees. One graph serves the CPU and the GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nvidia.dali import fn, types
from nvidia.dali import math as dali_math

from resattn.data.own_augment import OwnAugment
from resattn.data.transform import EvalTransform

Node = Any  # a DALI DataNode
GREY = 128  # fills whatever a shift, rotation or erasure uncovers
_INTERPOLATIONS = {"bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
_RESIZE_MODES = {"center": "not_smaller", "squash": "stretch", "border": "not_larger"}


@dataclass(frozen=True)
class Augmentation:
    shift: int = 0  # in pixels, for small images
    shift_fill: str = "grey"  # or edge, which repeats the nearest pixel
    mirror: bool = False
    alternate_mirror: bool = False
    vertical_flip: bool = False
    rotation: float = 0.0  # the largest angle, in degrees
    crop_scale: tuple[float, ...] = (0.08, 1.0)  # for photos
    crop_aspect: tuple[float, ...] = (3 / 4, 4 / 3)
    color_jitter: float = 0.0
    policy: str = "none"  # or randaugment, trivialaugment
    policy_ops: int = 2
    policy_magnitude: int = 9
    erase: float = 0.0  # the probability of erasing a rectangle
    own: OwnAugment | None = None  # the user's operators, which come after the others

    @property
    def may_branch(self) -> bool:
        """Whether the graph may have an `if` on each image's values."""
        return self.policy != "none" or self.own is not None


@dataclass(frozen=True)
class ImagePipeline:
    transform: EvalTransform
    augmentation: Augmentation | None = None  # None for validation
    gpu: bool = False
    stored_size: tuple[int, ...] | None = None  # where all records are known to share it
    epoch: int = 0
    stored_bgr: bool = False  # the encoded images have red and blue swapped

    def __call__(self, encoded: Node) -> Node:
        """Normalised float32 images, channels first."""
        augmentation = self.augmentation
        order = types.RGB if self.stored_bgr == self.transform.bgr else types.BGR
        # Pinning its threads to cores needs NVML, which WSL2 lacks, and the launcher has shared out the cores already.
        images = fn.decoders.image(encoded, device="mixed" if self.gpu else "cpu", output_type=order, affine=False)
        if augmentation is None:
            return self.for_validation(images)
        if self.transform.photo and self.transform.crop_mode != "center":
            images = self._resize(images, self.transform.size, **_random_region(augmentation))
        elif self.transform.photo:
            height, width = self.transform.size
            images = fn.random_resized_crop(
                images,
                size=self.transform.size,
                random_area=augmentation.crop_scale,
                # Relative to the input's aspect ratio, which validation shows undistorted.
                random_aspect_ratio=[aspect * (width / height) for aspect in augmentation.crop_aspect],
                interp_type=self._interpolation,
                antialias=True,
            )
        else:
            images = self._shift(self._resize_to_input(images), augmentation.shift, augmentation.shift_fill)
        return self._normalize(self._augment(images, augmentation), self._mirror(encoded, augmentation))

    def for_validation(self, images: Node) -> Node:
        """The same from decoded images, whose channels are in the net's order."""
        return self._normalize(self._resize_to_input(images), mirror=0)

    @property
    def _interpolation(self) -> types.DALIInterpType:
        return _INTERPOLATIONS[self.transform.resize_filter]

    def _resize_to_input(self, images: Node) -> Node:
        if self.stored_size == self.transform.size and self.transform.crop_ratio == 1:
            return images
        return self._resize(images, [round(side / self.transform.crop_ratio) for side in self.transform.size])

    def _resize(self, images: Node, box: Sequence[int], **region: Any) -> Node:
        """Resize to the box as `crop_mode` says, and crop or pad about the centre to the input size."""
        mode = _RESIZE_MODES[self.transform.crop_mode]
        options = {"size": box, "mode": mode, "interp_type": self._interpolation, "antialias": True, **region}
        if mode == "stretch" and tuple(box) == self.transform.size:  # nothing is left to crop
            return fn.resize(images, **options)
        if self.transform.crop_mode != "border":  # this computes only the pixels that it keeps
            return fn.resize_crop_mirror(images, crop=self.transform.size, **options)
        images = fn.resize(images, **options)
        fill = list(map(float, self.transform.border_fill))
        return fn.crop(images, crop=self.transform.size, out_of_bounds_policy="pad", fill_values=fill)

    def _shift(self, images: Node, pixels: int, fill: str) -> Node:
        if not pixels:
            return images
        start = fn.random.uniform(values=list(range(-pixels, pixels + 1)), shape=[2], dtype=types.INT32)
        if fill == "edge":
            translation = fn.transforms.translation(offset=fn.cast(start, dtype=types.FLOAT))
            return fn.warp_affine(images, matrix=translation, interp_type=types.INTERP_NN)
        if self.gpu:
            canvas = max(self.transform.size) + 2 * pixels
            images = fn.paste(images, ratio=1.0, min_canvas_size=canvas, fill_value=GREY)
            start = start + types.Constant([(canvas - side) // 2 for side in self.transform.size], dtype=types.INT32)
        return fn.slice(
            images, start=start, shape=self.transform.size, axes=[0, 1], out_of_bounds_policy="pad", fill_values=GREY
        )

    def _augment(self, images: Node, augmentation: Augmentation) -> Node:
        if augmentation.vertical_flip:
            images = fn.flip(images, horizontal=0, vertical=fn.random.coin_flip())
        if limit := augmentation.rotation:
            images = fn.rotate(images, angle=fn.random.uniform(range=(-limit, limit)), keep_size=True, fill_value=GREY)
        if jitter := augmentation.color_jitter:
            factors = {
                name: fn.random.uniform(range=(1 - jitter, 1 + jitter))
                for name in ("brightness", "contrast", "saturation")
            }
            images = fn.color_twist(images, **factors)
        if augmentation.policy != "none":
            images = self._apply_policy(images, augmentation)
        if augmentation.erase:
            images = _erase(images, augmentation.erase)
        return augmentation.own(images) if augmentation.own else images

    def _apply_policy(self, images: Node, augmentation: Augmentation) -> Node:
        from nvidia.dali.auto_aug import rand_augment, trivial_augment

        if augmentation.policy == "randaugment":
            ops, magnitude = augmentation.policy_ops, augmentation.policy_magnitude
            return rand_augment.rand_augment(images, ops, magnitude, shape=self.transform.size, fill_value=GREY)
        return trivial_augment.trivial_augment_wide(images, shape=self.transform.size, fill_value=GREY)

    def _mirror(self, encoded: Node, augmentation: Augmentation) -> Node:
        if augmentation.alternate_mirror:
            # The reader does not say which image this is, so the parity of its bytes picks its side.
            return (fn.cast(fn.reductions.sum(encoded) & 1, dtype=types.INT32) + self.epoch) & 1
        return fn.random.coin_flip() if augmentation.mirror else 0

    def _normalize(self, images: Node, mirror: Node) -> Node:
        return fn.crop_mirror_normalize(
            images,
            mirror=mirror,
            mean=self.transform.mean,
            std=self.transform.std,
            dtype=types.FLOAT,
            output_layout="CHW",
        )


def _random_region(augmentation: Augmentation) -> dict[str, Any]:
    """A random resized crop whose aspect is relative to the image's own, so scale 1 and aspect 1 keep all of it."""

    def uniform(low: float, high: float) -> Node:
        return low + (high - low) * fn.random.uniform(range=(0, 1))  # DALI refuses an empty range

    area, aspect = uniform(*augmentation.crop_scale), dali_math.exp(uniform(*map(math.log, augmentation.crop_aspect)))
    shape = dali_math.min(dali_math.sqrt(fn.stack(area / aspect, area * aspect)), 1.0)
    start = (1 - shape) * fn.random.uniform(range=(0, 1), shape=[2])
    return {"roi_start": start, "roi_end": start + shape, "roi_relative": True}


def _erase(images: Node, probability: float) -> Node:
    """Zhong et al.'s random erasing: 2% to a third of the area, with an aspect from 1:3 to 3:1."""
    area = fn.random.uniform(range=(0.02, 1 / 3)) * fn.random.coin_flip(probability=probability)
    aspect = dali_math.exp(fn.random.uniform(range=(-math.log(3), math.log(3))))
    shape = dali_math.sqrt(fn.stack(area * aspect, area / aspect))
    anchor = (1 - shape) * fn.random.uniform(range=(0, 1), shape=[2])
    return fn.erase(images, anchor=anchor, shape=shape, axis_names="HW", normalized=True, fill_value=GREY)
