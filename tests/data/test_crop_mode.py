from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from PIL import Image
from support import encoded, photo, write_records

import resattn
from resattn.data.dataset import open_dataset
from resattn.data.images import Storage, prepare
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import Augmentation, EvalTransform
from resattn.data.preprocessor import Preprocessor

VIEW = EvalTransform((32, 32), (10.0, 20.0, 30.0), (1, 1, 1), photo=True)
WIDE = photo(128, 64)


def seen(batches):
    return np.concatenate([batch.asnumpy() for batch in batches]).transpose(0, 2, 3, 1) + VIEW.mean


def by_pillow(crop_mode, side):
    """timm's steps."""
    size = {"center": (2 * side, side), "squash": (side, side), "border": (side, side // 2)}[crop_mode]
    canvas = Image.new("RGB", (32, 32), (10, 20, 30))
    canvas.paste(WIDE.resize(size, Image.Resampling.BILINEAR), tuple((32 - each) // 2 for each in size))
    return np.asarray(canvas)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("crop_ratio", [1.0, 0.8])
def test_each_crop_mode_has_timms_meaning(crop_mode, crop_ratio):
    preprocess = Preprocessor(replace(VIEW, crop_mode=crop_mode, crop_ratio=crop_ratio), 1, mx.cpu())
    (image,) = seen([preprocess([prepare(WIDE, Storage())])])
    np.testing.assert_allclose(image, by_pillow(crop_mode, round(32 / crop_ratio)), atol=2)


@pytest.mark.parametrize("crop_mode", ["squash", "border"])
def test_training_sees_the_whole_image_unless_it_is_told_to_crop(crop_mode):
    write_records("x_train.rec", [encoded(WIDE)] * 4, [0] * 4)
    split, loader = open_dataset("x").split("train"), DaliLoader(replace(VIEW, crop_mode=crop_mode), 4, mx.cpu())
    whole, cropped = (
        seen(images for images, _ in loader.training(split, Augmentation(crop_scale=scale, crop_aspect=(1, 1)), 0))
        for scale in ((1, 1), (0.2, 0.4))
    )
    np.testing.assert_allclose(whole, np.stack([by_pillow(crop_mode, 32)] * 4), atol=2)
    assert len({image.tobytes() for image in cropped}) == 4


def test_a_checkpoint_keeps_its_crop_mode_and_hands_it_on(train):
    train("first", "--crop-mode", "squash", "--epochs", 1)
    train("second", "--init-from", "first", "--epochs", 1)
    expected = np.asarray(WIDE.resize((16, 16), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(resattn.load("second").crop([WIDE])[0], expected, atol=4)
