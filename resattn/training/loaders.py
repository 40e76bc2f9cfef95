"""DALI loaders over a packed set, for training and afterwards alike."""

from collections.abc import Callable, Iterator

import numpy as np

from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.data.loader import DaliLoader
from resattn.data.split import Split
from resattn.data.to_ndarray import from_numpy
from resattn.data.transform import EvalTransform
from resattn.distributed.cluster import Cluster
from resattn.loop.task import Batch

PHOTO_SIZE = 224


def make_loader(
    dataset: Dataset,
    batch_size: int,
    cluster: Cluster,
    transform: EvalTransform | None = None,
    threads: int = 2,
    seed: int = 0,
) -> DaliLoader:
    """A loader of this worker's shards. By default it has the size and the normalisation that `train` would choose."""
    transform = transform or _default_transform(dataset)
    return DaliLoader(
        transform,
        batch_size,
        cluster.device,
        threads=threads,
        rank=cluster.rank,
        size=cluster.size,
        seed=seed,
        stored_size=None if dataset.unlabelled else dataset.uniform_size,
        stored_bgr=dataset.is_bgr_for(transform.bgr),
    )


def _default_transform(dataset: Dataset) -> EvalTransform:
    if dataset.is_small:
        height, width = dataset.typical_size
        return EvalTransform((height, width), Config.mean, Config.std)
    return EvalTransform((PHOTO_SIZE, PHOTO_SIZE), Config.mean, Config.std, photo=True, crop_ratio=Config.val_ratio)


def validation_batches(
    loader: DaliLoader, split: Split, targets: Callable[[np.ndarray], np.ndarray]
) -> Iterator[Batch]:
    for images, labels in loader.validation(split):
        yield Batch((images,), (from_numpy(targets(labels), loader.device),))
