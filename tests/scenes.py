"""Sets whose images are related to each other, as bursts and fixed cameras give them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from support import encoded

from resattn.data.splits.hashes import perceptual_hash


def scene(number, side=40):
    coarse = np.random.default_rng([7, number]).integers(30, 226, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def burst(number, frames=5):
    """Frames that differ too much in framing and exposure to be copies."""
    random, whole = np.random.default_rng([8, number]), scene(number, 80)
    for exposure in np.linspace(0.7, 1.1, frames):
        x, y = random.integers(0, 5, 2)
        yield ImageEnhance.Brightness(whole.crop((x, y, x + 76, y + 76)).resize((32, 32))).enhance(exposure)


def under_a_fixed_camera(random, products, is_scratched):
    """One of so many products, with the sensor's noise, and perhaps a scratch."""
    pixels = np.asarray(scene(random.integers(products), 64), float) * random.normal(1, 0.005)
    if is_scratched:
        x, y = random.integers(4, 56, 2)
        pixels[y, x : x + 6] = 255
    return Image.fromarray((pixels + random.normal(0, 2, pixels.shape)).clip(0, 255).astype(np.uint8))


def save(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def write_bursts(folder, numbers, frames=slice(None), length=5):
    """Nothing in a scene tells its class, so only a model that has seen it can beat chance."""
    for number in numbers:
        for frame, image in list(enumerate(burst(number, length)))[frames]:
            save(image, f"{folder}/{number % 2}/{number}.{frame}.png")


def hashes(images):
    return np.stack([perceptual_hash(encoded(image)) for image in images])
