"""`--augment mine.py`."""

from pathlib import Path

import mxnet as mx
import numpy as np
import pytest

from resattn.config.train_config import Config
from resattn.library import Cluster, make_loader, open_records
from resattn.training.build import build_augmentation

pytestmark = pytest.mark.usefixtures("manual_files")


def test_cutout_paints_one_square_of_the_training_images(shapes):
    dataset = open_records(shapes)
    loader = make_loader(dataset, 32, Cluster(mx.cpu()))
    config = Config(shift=0, mirror=False, augment="mine.py:cutout", augment_kwargs={"size": 4})
    images, _ = next(loader.training(dataset.split("train"), build_augmentation(config), epoch=0))
    pixels = images.asnumpy().transpose(0, 2, 3, 1) * config.std + config.mean
    grey = (np.abs(pixels - 128) < 0.01).all(axis=3)
    heights, widths = grey.any(axis=2).sum(axis=1), grey.any(axis=1).sum(axis=1)
    assert np.array_equal(grey.sum(axis=(1, 2)), heights * widths) and min(*heights, *widths) >= 2
    assert max(*heights, *widths) == 4 and len({each.tobytes() for each in grey}) > 16


def test_an_augmentation_that_casts_back_to_uint8_keeps_every_pixel(shapes):
    Path("f.py").write_text(
        "from nvidia.dali import fn, types\ndef augment(x): return fn.cast(x * 1.0, dtype=types.UINT8)"
    )
    dataset = open_records(shapes)
    loader = make_loader(dataset, 32, Cluster(mx.cpu()))
    configs = (Config(shift=0, mirror=False, augment=name) for name in ("", "f.py"))
    plain, cast = (next(loader.training(dataset.split("train"), build_augmentation(each), 0))[0] for each in configs)
    np.testing.assert_array_equal(cast.asnumpy(), plain.asnumpy())
