"""Mix-up and CutMix, each against the reversed batch.

A batch's targets are each image's mass on each class: 1 on its label or, once mixed, λ on its own and
1 − λ on its partner's. Every loss and metric is weighted by that mass.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mxnet.ndarray import NDArray

from engine.config.classifier import Config


def mix_up(images: NDArray, share: float, random: np.random.Generator) -> tuple[NDArray, float]:
    return share * images + (1 - share) * images.flip(axis=0), share


def cutmix(images: NDArray, share: float, random: np.random.Generator) -> tuple[NDArray, float]:
    """The box is cut at the edges, so the share is measured again."""
    box = []
    for side in images.shape[2:]:
        centre, half = random.uniform(0, side), side * np.sqrt(1 - share) / 2
        box.append(slice(max(round(centre - half), 0), min(round(centre + half), side)))
    rows, columns = box
    area = (rows.stop - rows.start) * (columns.stop - columns.start)
    if area:
        images[:, :, rows, columns] = images[:, :, rows, columns].flip(axis=0)
    return images, 1 - area / (images.shape[2] * images.shape[3])


@dataclass(frozen=True)
class Mixer:
    config: Config
    rank: int
    batches_per_epoch: int

    def __call__(self, images: NDArray, mass: np.ndarray, epoch: int, number: int) -> tuple[NDArray, np.ndarray]:
        config = self.config
        offered: list[tuple[bool, Callable[..., tuple[NDArray, float]], float]] = [
            (config.mix_up, mix_up, config.alpha),
            (config.cutmix, cutmix, config.cutmix_alpha),
        ]
        methods = [(method, alpha) for chosen, method, alpha in offered if chosen]
        if not methods or not self._mixes(epoch, number):
            return images, mass
        random = np.random.default_rng([config.seed, self.rank, epoch, number])
        method, alpha = methods[random.integers(len(methods))]
        images, share = method(images, float(random.beta(alpha, alpha)), random)
        return images, share * mass + (1 - share) * mass[::-1]

    def _mixes(self, epoch: int, number: int) -> bool:
        config = self.config
        if config.steps:
            step = epoch * (self.batches_per_epoch // config.accumulate) + number // config.accumulate
            return step < round(config.mix_share * config.steps, 6)
        return epoch < round(config.mix_share * config.epochs, 6)
