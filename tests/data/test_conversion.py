"""Records without a manifest show the net what a viewer and `predict` show."""

import hashlib
import io
import json
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support import TINY, encoded, outcome, photo, records, rewind, write_records

import resattn
from resattn.data.dataset import open_dataset
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import Augmentation, EvalTransform
from resattn.data.splits.hashes import hash_rows, perceptual_hash, with_hash_rows

LOADER = DaliLoader(EvalTransform((24, 24), (0, 0, 0), (1, 1, 1)), 1, mx.cpu(), threads=1, stored_size=(24, 24))


def oriented(image, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encoded(image, format, exif=exif)


def upright(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file)))


def by_label(batches):
    return {int(labels[0]): images.asnumpy()[0].transpose(1, 2, 0) for images, labels in batches}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("is_hashed", [False, True])
def test_every_orientation_is_upright_in_training_and_validation(format, is_hashed):
    files = [oriented(photo(24, 24), orientation, format) for orientation in range(1, 9)]
    write_records("x_train.rec", files, range(8))
    split = open_dataset("x").split("train")
    if is_hashed:
        split = with_hash_rows(split, hash_rows(split))
        assert np.array_equal(split.hashes, list(map(perceptual_hash, files)))
    for batches in LOADER.training(split, Augmentation(), 0), LOADER.validation(split.subset(np.arange(8)[::-1])):
        seen = by_label(batches)
        assert max(np.abs(seen[label] - upright(file)).mean() for label, file in enumerate(files)) < 1


def test_transparent_pixels_are_white():
    write_records("x_train.rec", [Image.new("RGBA", (24, 24), (200, 0, 0, 0))], [0])
    assert (by_label(LOADER.validation(open_dataset("x").split("train")))[0] == 255).all()


def test_ordinary_images_keep_dalis_reader_beside_a_split_that_is_converted():
    write_records("x_train.rec", [Image.new("RGBA", (24, 24), (200, 0, 0, 0))], [0])
    write_records("x_val.rec", [oriented(photo(), 1), photo().convert("RGBA"), encoded(photo(), "JPEG")], [0, 0, 0])
    assert open_dataset("x").split("val").is_dali_readable


def test_the_typical_size_is_the_upright_one():
    write_records("x_train.rec", [oriented(photo(32, 16), 6)], [0])
    assert open_dataset("x").typical_size == (32, 16)


@pytest.fixture
def train_on(cli):
    """The same pixels as `tagged` for their orientation, turned `upright`, and left `sideways` without the tag."""
    photos = [photo(16, 16, seed) for seed in range(24)]
    tagged = [oriented(image, 6, "PNG") for image in photos]
    for name, images in {"tagged": tagged, "upright": list(map(upright, tagged)), "sideways": photos}.items():
        write_records(f"{name}_train.rec", images[:16], [0] * 8 + [1] * 8)
        write_records(f"{name}_val.rec", images[16:], [0, 1] * 4)
    return lambda data, folder, *flags: cli(
        "train", *TINY, "--data", data, "--save-dir", folder, "--save-period", 1, *flags
    )


def losses(run):
    return [(record["train_loss"], record["val_loss"]) for record in records(run)]


def test_a_run_learns_and_scores_what_it_would_from_upright_images(train_on):
    for data in "tagged", "upright", "sideways":
        train_on(data, f"{data}-run")
    assert losses("tagged-run") == losses("upright-run") != losses("sideways-run")
    model = resattn.load("upright-run")
    assert model.evaluate("tagged").values["loss"] == model.evaluate("upright").values["loss"]
    rewind("tagged-run", "resumed", "epoch-0001")
    train_on("tagged", "resumed", "--resume")
    assert outcome("resumed") == outcome("tagged-run")


def test_a_run_of_an_earlier_release_goes_on_with_sideways_images(train_on):
    train_on("tagged", "tagged-run")
    train_on("sideways", "sideways-run")
    # An earlier release got the sideways run's weights from the tagged records, and did not know the key.
    rewind("sideways-run", "old", "epoch-0001")
    checkpoint = Path("old/checkpoints/epoch-0001")
    info, tagged = (json.loads(Path(path, "checkpoint.json").read_text()) for path in (checkpoint, "tagged-run/last"))
    info |= {key: tagged[key] for key in ("identity", "contents")}
    del info["converts_originals"]
    before = (checkpoint / "checkpoint.json").read_bytes()
    after = json.dumps(info).encode()
    (checkpoint / "checkpoint.json").write_bytes(after)
    sums = checkpoint / "SHA256SUMS"
    sums.write_text(sums.read_text().replace(hashlib.sha256(before).hexdigest(), hashlib.sha256(after).hexdigest()))

    train_on("tagged", "old", "--resume")
    assert losses("old") == losses("sideways-run")
    assert json.loads(Path("old/last/checkpoint.json").read_text())["converts_originals"] is False
