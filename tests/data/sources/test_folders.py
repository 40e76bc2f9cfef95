"""Folders of images as people download them. Each image shows its class, so a wrong label cannot pass."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from sets import images, names, packed, packing, table, write
from support import encoded

pack = pytest.fixture(packing, name="pack")


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("birds_train/birds_train", "birds_test/birds_test", "test"),
        ("v2/Training Data", "v2/ValidationSet", "val"),
        ("images/train2019", "images/dev", "val"),
    ],
)
def test_split_folders_may_have_a_prefix_or_suffix_and_be_wrapped(pack, train, other, split):
    images(f"in/{train}", "{c}/{n}.png", 9)
    images(f"in/{other}", "{c}/{n}.png", 3)
    assert f"in/{other} is {split}" in pack("in").out
    assert packed() == {"train": 9, split: 3}


def test_classes_may_sound_like_splits(pack):
    classes = ["bullet_train", "test_tube", "tram"]
    images("in", "{c}/{n}.png", 9, classes=classes)
    assert "warning" in pack("in", "--labels-from", "folders").err
    assert packed(classes) == {"train": 9}


def test_each_class_may_hold_its_own_splits(pack):
    images("in", "{c}/train/{n}.png", 9)
    images("in", "{c}/test/{n}.png", 3)
    pack("in")
    assert packed() == {"train": 9, "test": 3}


def test_classes_may_be_filed_under_their_initials(pack):
    classes = ["crow/hooded", "cuckoo", "wren"]
    images("in", "{c[0]}/{c}/{n}.png", 9, classes=classes)
    pack("in")
    assert packed(classes) == {"train": 9}


@pytest.mark.parametrize("pattern", ["test/{n}.png", "test/unknown/{n}.png", "test_images/images/{n}.png"])
def test_a_test_folder_without_labels_is_left_out_with_a_note(pack, pattern):
    images("in/train", "{c}/{n}.png", 9)
    images("in", pattern, 4)
    assert "Left out: 4 test images without labels" in pack("in").out
    assert packed() == {"train": 9}


@pytest.mark.parametrize(
    ("image", "mask"), [("{c}/{n}.jpg", "{c}/{n}_mask.png"), ("{c}/images/{n}.png", "{c}/masks/{n}.png")]
)
def test_masks_are_not_packed_as_images(pack, image, mask):
    images("in", image, 9)
    images("in", mask, 9)
    assert "Left out: 9 files" in pack("in").out
    assert packed() == {"train": 9} and not any("mask" in name for name in names("train"))


@pytest.mark.parametrize("line", ["{s}", "/{p}", "{p} {k}", "{n}"])
def test_lists_of_each_split_share_out_class_folders(pack, line):
    rows = images("in/pictures", "{c}/{n}.jpg", 15)
    table("in/sets/birds-train.txt", "", line, rows[:9])
    table("in/sets/birds-val.txt", "", line, rows[9:12])
    table("in/sets/birds-trainval.txt", "", line, rows[:12])
    assert "Left out: 3 images that no list names" in pack("in").out
    assert packed() == {"train": 9, "val": 3}


def test_rival_lists_are_refused_and_the_advice_works(pack, refusal):
    rows = images("in/images", "{c}/{n}.png", 12)
    table("in/train1.txt", "", "{p}", rows[:9])
    table("in/train2.txt", "", "{p}", rows[3:])
    table("in/test1.txt", "", "{p}", rows[9:])
    assert "two lists of the train split; keep one fold, as in in --ignore train2.txt" in refusal("im2rec", "p", "in")
    pack("in", "--ignore", "train2.txt")
    assert packed() == {"train": 9, "test": 3}
    pack("in/train1.txt", "--test", "in/test1.txt")
    assert packed() == {"train": 9, "test": 3}


def test_labels_are_taken_from_names_only_when_asked(pack, refusal):
    images("in", "{c}.{n}.png", 9)
    assert "--labels-from names for crow, lark, wren" in refusal("im2rec", "p", "in")
    pack("in", "--labels-from", "names")
    assert packed() == {"train": 9}


def test_a_given_split_takes_the_place_of_one_without_labels(pack, refusal):
    images("in/train", "{c}/{n}.png", 9)
    table("truth.csv", "file,label", "{p},{c}", images(".", "in/val/{n}.png", 3))
    assert "give a list with --val" in refusal("im2rec", "p", "in")
    pack("in", "--val", "truth.csv")
    assert packed() == {"train": 9, "val": 3}


@pytest.mark.parametrize("source", ["in", "."])
def test_a_stray_image_is_refused_with_an_ignore_that_spares_its_namesakes(pack, refusal, source):
    images(source, "{c}/a [{n}].png", 9)
    images(source, "a [{n}].png", 2)
    pack(source, *shlex.split(refusal("im2rec", "p", source).partition("or give ")[2]))
    assert packed() == {"train": 9}


def test_a_dry_run_gives_each_path_that_it_leaves_out_a_line(pack):
    images("in/train", "{c}/{n}.png", 9)
    rows = images("in/test", "{n}.png", 8)
    assert {f"  in/test/{row['p']}" for row in rows} <= set(pack("in", "--dry-run").out.splitlines())


def test_a_class_whose_name_is_not_utf8_is_spelled_out(pack):
    images("in", "{c}/{n}.png", 9)
    shutil.move("in/crow", os.fsdecode(b"in/cr\xf6w"))
    pack("in")
    assert packed(["cr\\xf6w", "lark", "wren"]) == {"train": 9} and "cr\\xf6w/0.png" in names("train")
    assert "cr\\\\xf6w" in Path("p.json").read_text()


@pytest.mark.parametrize(
    "flags", ["--root in", "--label-column 2", "--split-column x", "--group-column x --val-fraction .5"]
)
def test_no_option_is_ignored(refusal, flags):
    images("in", "{c}/{n}.png", 9)
    assert "in: " in refusal("im2rec", "p", "in", *flags.split())


@pytest.mark.parametrize("has_table", [False, True])
def test_a_mask_may_have_its_photos_name(pack, has_table):
    rows = images("in", "{c}/Imgs/{n}.jpg", 9)
    for row in rows:
        write(f"in/{row['s']}.png", encoded(255 * np.tri(8, k=row["n"], dtype=np.uint8)))
    if has_table:
        table("in/l.csv", "file,label", "{s},{c}", rows)
    assert "Left out: 9 files" in pack("in").out
    assert packed() == {"train": 9} and all(name.endswith(".jpg") for name in names("train"))


def test_two_photos_may_differ_only_in_their_extension(pack):
    for ending in "jpg", "png":
        images("in", "{c}/{n}." + ending, 9)
    pack("in")
    assert packed() == {"train": 18}


@pytest.mark.parametrize("name", ["images", "train"])
@pytest.mark.parametrize("others", [["a"], ["a/x", "b/x", "c/x", "d/x"]])
def test_a_folder_that_may_be_the_set_or_a_class_is_refused(pack, refusal, name, others):
    images(f"in/{name}", "{c}/{n}.png", 9)
    for other in others:
        images(f"in/{other}", "{n}.png", 1)
    advice = refusal("im2rec", "p", "in").partition("if this holds the classes, give ")[2]
    pack("in", *advice.partition(";")[0].split())
    assert packed() == {"train": 9}
