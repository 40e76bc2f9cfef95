"""READER PREFIX BATCH SIDE: read, crop, mirror and normalise one epoch on one thread, in images a CPU-second."""

import sys
import time
from collections.abc import Iterator

import mxnet as mx

from resattn.data.dataset import open_dataset
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import GREY, Augmentation
from resattn.data.transform import EvalTransform
from resattn.net.entry import IMAGENET_MEAN, IMAGENET_STD

Batches = Iterator[tuple[mx.nd.NDArray, object]]
CIFAR_SIDE, AUGMENTATION = 32, Augmentation(shift=4, mirror=True)


def by_dali(prefix: str, batch: int, side: int) -> Batches:
    transform = EvalTransform((side, side), IMAGENET_MEAN, IMAGENET_STD, photo=side > CIFAR_SIDE)
    loader = DaliLoader(transform, batch, mx.cpu(), threads=1, stored_size=None if transform.photo else transform.size)
    return loader.training(open_dataset(prefix).split("train"), AUGMENTATION, 0)


def by_mxnet(prefix: str, batch: int, side: int) -> Batches:
    """With the index it shuffles the whole file, and is faster too. It hands out its own buffers, without a copy."""
    options: dict[str, object] = {"pad": AUGMENTATION.shift, "fill_value": GREY, "rand_crop": True}
    if side > CIFAR_SIDE:
        ranges = {"random_area": AUGMENTATION.crop_scale, "aspect_ratio": AUGMENTATION.crop_aspect}
        options = {f"{end.__name__}_{name}": end(values) for name, values in ranges.items() for end in (min, max)}
        options |= {"random_resized_crop": True, "inter_method": 1}  # bilinear, without our antialiasing
    for name, values in ("mean", IMAGENET_MEAN), ("std", IMAGENET_STD):
        options |= {f"{name}_{channel}": value for channel, value in zip("rgb", values, strict=True)}
    reader = mx.io.ImageRecordIter(
        path_imgrec=f"{prefix}_train.rec",
        path_imgidx=f"{prefix}_train.idx",
        data_shape=(3, side, side),
        batch_size=batch,
        shuffle=True,
        rand_mirror=True,
        preprocess_threads=1,
        verbose=False,
        **options,
    )
    return ((each.data[0], each.label[0].asnumpy()) for each in reader)


if __name__ == "__main__":
    start, count = time.process_time(), 0
    for images, _ in {"dali": by_dali, "mxnet": by_mxnet}[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:])):
        images.wait_to_read()
        count += len(images)
    print(count / (time.process_time() - start))
