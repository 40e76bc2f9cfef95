"""im2rec with MXNet's own command lines, against the original."""

import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from PIL import Image
from support import (
    decode_with_mxnet,
    encoded,
    execute,
    photo,
    read_with_mxnet,
    save_photos,
)

from resattn.data.dataset import open_dataset


def test_mxnets_form_refuses_wrong_labels_and_gives_the_right_command(cli, refusal):
    save_photos(*(f"in/{path}.jpg" for path in "train/ant/a train/bee/b train/cow/c val/ant/d val/cow/e".split()))
    assert cli("im2rec", "set_train", "in/train", "--list", "--recursive").err == ""
    shifted = refusal("im2rec", "set_val", "in/val", "--list", "--recursive")
    assert "give cow different labels" in shifted and "`resattn im2rec set in/train --val in/val`" in shifted
    assert "`resattn im2rec all in`" in refusal("im2rec", "all", "in", "--list", "--recursive")
    assert [path.name for path in Path().glob("*.lst")] == ["set_train.lst"]
    Path("set_val.lst").write_text("0\t0\tant/d.jpg\n1\t1\tcow/e.jpg\n")  # as MXNet's own tool writes it
    assert "give cow different labels" in refusal("im2rec", "set_val", "in/val")
    assert not list(Path().glob("*.rec"))
    for path in Path().glob("*.lst"):
        path.unlink()
    cli("im2rec", "set", "in/train", "--val", "in/val", "-j", 1)
    assert [label for label, _ in read_with_mxnet("set_val.rec")] == [0, 2]


def test_listing_warns_of_the_folders_and_images_that_it_leaves_out(cli):
    save_photos("val/ant/d.jpg", "val/cow/e.jpg", "val/cow/f.webp")
    Path("val/bee").mkdir()
    errors = cli("im2rec", "set_val", "val", "--list", "--recursive").err
    assert "shifts the labels against a list that has them (bee)" in errors and "(cow/f.webp)" in errors


@pytest.mark.parametrize(
    ("prefix", "warning"), [("p", "every label is 0"), ("out/", "out/.lst and its .rec are hidden")]
)
def test_a_list_that_can_hardly_be_meant_is_warned_of(cli, prefix, warning):
    save_photos("val/ant/d.jpg")
    assert warning in cli("im2rec", prefix, "val/ant", "--no-shuffle", "-j", 1).err


def test_passing_through_keeps_the_bytes_and_names_what_training_will_see_otherwise(cli):
    exif = Image.Exif()
    exif[274] = 6
    files = {"in/a/turned.jpg": encoded(photo(), "JPEG", exif=exif), "in/b/misnamed.jpg": encoded(photo(), "GIF")}
    for path, content in files.items():
        Path(path).parent.mkdir(parents=True)
        Path(path).write_bytes(content)
    errors = cli("im2rec", "p", "in", "--recursive", "--no-shuffle", "--pass-through", "-j", 1).err
    assert "(a/turned.jpg) with an EXIF orientation" in errors and "(b/misnamed.jpg) in the format GIF" in errors
    assert [image for _, image in read_with_mxnet("p.rec")] == list(files.values())


@pytest.fixture
def original_im2rec():
    pytest.importorskip("cv2", exc_type=ImportError)
    save_photos(*(f"in/{'ab'[n % 2]}/{n}.{'png' if n == 3 else 'jpg'}" for n in range(10)))
    Path("theirs").mkdir()
    return lambda *flags: execute(
        sys.executable, Path(mx.__file__).parent / "tools/im2rec.py", "theirs/p", "in", *flags
    )


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_mxnets_command_lines_write_the_same_files(cli, original_im2rec):
    listing = "--list --recursive --chunks 2 --train-ratio 0.6 --test-ratio 0.2 --exts .jpg".split()
    for flags in listing, ["--pass-through", "--num-thread", "2"]:
        original_im2rec(*flags)
        cli("im2rec", "ours/p", "in", *flags)
        assert files_in("ours") == files_in("theirs")
    assert len(open_dataset("ours/p").split("train")) == 6


@pytest.mark.parametrize(
    "flags", ["--resize 48 --quality 90", "--center-crop --color 0 --encoding .png --quality 3 --pack-label"]
)
def test_mxnets_encodings_give_the_same_records_within_rounding(cli, original_im2rec, flags):
    cli("im2rec", "ours/p", "in", "--list", "--recursive", "--no-shuffle")
    listed = Path("ours/p.lst").read_text().replace(".000000\t", ".000000\t7\t")
    assert listed.startswith("0\t0.000000\t7\ta/0.jpg\n1\t0.000000\t7\ta/2.jpg\n")
    for folder in "ours", "theirs":
        Path(folder, "p.lst").write_text(listed)
    original_im2rec(*flags.split())
    cli("im2rec", "ours/p", "in", *flags.split())
    for (label, image), (their_label, theirs) in zip(
        *(read_with_mxnet(f"{f}/p.rec") for f in ("ours", "theirs")), strict=True
    ):
        assert np.array_equal(label, their_label) and image[:2] == theirs[:2]
        assert np.abs(decode_with_mxnet(image).astype(int) - decode_with_mxnet(theirs)).mean() < 3


def test_labels_that_float32_would_blur_are_refused(refusal):
    save_photos("in/0.jpg", "in/1.jpg")
    Path("set.lst").write_text("0\t4807112.01\t0.jpg\n1\t4807112.02\t1.jpg\n")
    assert "set.lst: a record's float32 would blur label 1" in refusal("im2rec", "set", "in")
