"""The loader's images and labels as the loop's batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import mxnet as mx
import numpy as np

from data.dataset import Split
from data.graph import Augmentation, View
from data.handover import from_numpy
from data.loader import Loader
from data.sampling import class_weights
from engine.classify.mixing import Mixer
from engine.config.classifier import Config
from engine.loop.task import Batch

_GRID_SIDE = 6


@dataclass
class TrainingFeed:
    config: Config
    loader: Loader
    split: Split
    classes: int
    _first_images: mx.nd.NDArray | None = None

    @property
    def batches_per_epoch(self) -> int:
        return len(self.split) // (self.loader.batch_size * self.loader.size)

    def batches(self, epoch: int, first: int) -> Iterator[Batch]:
        config = self.config
        loader = self.loader.at_size(config.size_schedule[epoch]) if epoch < len(config.size_schedule) else self.loader
        weights = None if config.sampling == "uniform" else self.balancing(config.sampling, epoch)
        mix = Mixer(config, loader.rank, self.batches_per_epoch)
        drawn = loader.training(self.split, augmentation_of(config), epoch, first, weights)
        for number, (images, labels) in enumerate(drawn, first):
            images, mass = mix(images, one_hot(labels, self.classes), epoch, number)
            if self._first_images is None:
                self._first_images = images[: min(len(images), _GRID_SIDE**2)].copy()
            yield Batch((images,), (from_numpy(mass, loader.device),))

    def balancing(self, kind: str, epoch: int) -> np.ndarray:
        return class_weights(
            self.split.labels, self.classes, self.config.balance_decay**epoch if kind == "decaying" else 1
        )

    def sample_grid(self) -> np.ndarray:
        """The first batch as the net saw it, with the normalisation undone."""
        assert self._first_images is not None
        pictures = to_pictures(self._first_images.asnumpy(), self.loader.view)
        columns = min(len(pictures), _GRID_SIDE)
        cells = np.pad(pictures, ((0, -len(pictures) % columns), (1, 1), (1, 1), (0, 0)), constant_values=255)
        return np.vstack([np.hstack(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])


def validation_batches(
    loader: Loader, split: Split, classes: int, numbers: np.ndarray | None = None
) -> Iterator[Batch]:
    """`numbers` renumbers the labels."""
    for images, labels in loader.validation(split):
        mass = one_hot(labels if numbers is None else numbers[labels], classes)
        yield Batch((images,), (from_numpy(mass, loader.device),))


def augmentation_of(config: Config) -> Augmentation:
    return Augmentation(
        shift=config.shift,
        shift_fill=config.shift_fill,
        mirror=config.mirror,
        alternate_mirror=config.alternate_mirror,
        vertical_flip=config.vertical_flip,
        rotation=config.rotation,
        crop_scale=config.crop_scale,
        crop_aspect=config.crop_aspect,
        color_jitter=config.color_jitter,
        policy=config.auto_augment,
        policy_ops=config.randaugment_ops,
        policy_magnitude=config.randaugment_magnitude,
        erase=config.random_erase,
    )


def one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return (labels[:, None] == np.arange(classes)).astype(np.float32)


def to_pictures(images: np.ndarray, view: View) -> np.ndarray:
    """Normalised images, channels first, as 8-bit RGB."""
    return np.clip(np.rint(images.transpose(0, 2, 3, 1) * view.std + view.mean), 0, 255).astype(np.uint8)
