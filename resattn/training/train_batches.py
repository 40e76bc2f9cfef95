"""A worker's training batches: DALI's images and labels, turned into targets and mixed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import mxnet as mx
import numpy as np

from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import Augmentation
from resattn.data.sampling import class_weights, with_label_noise
from resattn.data.split import Split
from resattn.data.to_ndarray import from_numpy
from resattn.data.transform import to_pictures
from resattn.loop.task import Batch
from resattn.objectives.criterion import Criterion
from resattn.training.mixup import Mixup

_GRID_SIDE = 6


ClassWeights = Callable[[int], np.ndarray]  # by epoch


@dataclass
class TrainBatches:
    loader: DaliLoader
    split: Split
    objective: Criterion
    augmentation: Augmentation
    mixup: Mixup
    sampling_weights: ClassWeights | None = None
    size_schedule: Sequence[int] = ()  # the shorter side in the first epochs
    batches_per_step: int = 1
    _first_images: mx.nd.NDArray | None = None

    @property
    def images(self) -> Split:
        """What the loader reads."""
        return self.split

    def __len__(self) -> int:
        """The batches in an epoch, the same on every worker."""
        return len(self.images) // (self.loader.batch_size * self.loader.size)

    def __call__(self, epoch: int, first: int) -> Iterator[Batch]:
        """The epoch's batches from number `first` on."""
        loader = self.loader.at_size(self.size_schedule[epoch]) if epoch < len(self.size_schedule) else self.loader
        weights = self.sampling_weights(epoch) if self.sampling_weights else None
        batches = loader.training(self.images, self.augmentation, epoch, first, weights)
        for index, (images, labels) in enumerate(batches, first):
            step, lam = epoch * (len(self) // self.batches_per_step) + index // self.batches_per_step, None
            if step < self.mixup.last_step:
                images, lam = self.mixup(images, epoch, index)
            targets = self.targets(images, labels, lam)
            if self._first_images is None:
                self._first_images = images[: min(len(images), _GRID_SIDE**2)].copy()
            yield Batch((images,), (from_numpy(targets, loader.device),))

    def targets(self, images: mx.nd.NDArray, labels: np.ndarray, lam: float | None) -> np.ndarray:
        """Of a batch that has been mixed with `lam`, if at all."""
        targets = self.objective.targets(labels)
        return targets if lam is None else self.objective.mix(targets, lam)

    def plain_targets(self) -> np.ndarray:
        """Of all `images`, unaugmented, for a linear probe."""
        return self.objective.targets(self.split.labels)

    def sample_grid(self) -> np.ndarray:
        """The first batch as the net saw it, with the normalisation undone."""
        assert self._first_images is not None
        pictures = to_pictures(self._first_images.asnumpy(), self.loader.transform)
        columns = min(len(pictures), _GRID_SIDE)
        cells = np.pad(pictures, ((0, -len(pictures) % columns), (1, 1), (1, 1), (0, 0)), constant_values=255)
        return np.vstack([np.hstack(row) for row in cells.reshape(-1, columns, *cells.shape[1:])])


def build_train_batches(
    config: Config, loader: DaliLoader, dataset: Dataset, objective: Criterion, augmentation: Augmentation, mixup: Mixup
) -> TrainBatches:
    if config.batch_size > (images := dataset.images_per_epoch // loader.size):
        share = f"a worker's share of {config.data}, {images} images"
        raise EngineError(f"--batch-size {config.batch_size} is more than {share}; give a smaller one")
    split, classes = dataset.for_training()[0], len(objective.names)
    if config.label_noise:
        split = with_label_noise(split, classes, config.label_noise, config.seed)
    weights = balancing_weights(config.sampling, config.balance_decay, split, classes)
    return TrainBatches(loader, split, objective, augmentation, mixup, weights, config.size_schedule, config.accumulate)


def balancing_weights(kind: str, decay: float, split: Split, classes: int) -> ClassWeights | None:
    """`kind` is the value of `--sampling` or `--loss-weighting`."""
    if kind not in ("balanced", "decaying"):
        return None
    return lambda epoch: class_weights(split.strata, classes, decay**epoch if kind == "decaying" else 1)
