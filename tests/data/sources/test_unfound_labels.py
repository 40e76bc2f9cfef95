"""A training set of one class, or of all different labels, is refused with advice that works."""

import json
import os
import re
import shlex

import pytest
from sets import BIRDS, images, packed, packing, table, write
from support import manifest

pack = pytest.fixture(packing, name="pack")


def advice(message, first_option):
    """The options that a refusal offers, to the end of their sentence."""
    return shlex.split(re.search(rf"({first_option} .*?)\. [A-Z-]", message)[1])


def test_one_class_is_refused_unless_it_is_confirmed(pack, refusal):
    images("in", "crow/{n}.png", 3)
    os.mkdir("in/lark")
    assert "in: 'crow' is the only class" in refusal("im2rec", "p", "in")
    assert "'crow' is the only class" in pack("in", "--task", "classification").err


@pytest.mark.parametrize(("folder", "source"), [("test", "test"), ("in/validation", "in")])
def test_one_class_of_a_held_out_set_is_packed(pack, folder, source):
    images(folder, "crow/{n}.png", 1)
    pack(source)
    assert manifest("p")["classes"] == ["crow"]


@pytest.mark.parametrize("label", ["photo", "n{n}"])
@pytest.mark.parametrize("kind", ["{c}", '"{{""bird"": ""{c}"", ""width"": {k}}}"'])
def test_the_other_fields_of_a_table_are_offered(pack, refusal, label, kind):
    table("in/t.csv", "file,label,kind,serial", "{p}," + f"{label},{kind}" + ",s{n}", images("in", "{n}.png", 9))
    message = refusal("im2rec", "p", "in")
    assert "in/t.csv, column 'label': " in message
    pack("in", *advice(message, "--label-column"))
    assert packed() == {"train": 9}


@pytest.mark.parametrize("has_captions", [False, True])
def test_the_fields_of_each_images_file_are_offered(pack, refusal, has_captions):
    for row in images("in/photos", "{n}.png", 9):
        write(f"in/photos/{row['s']}.json", json.dumps({"id": row["n"], "shapes": 2 * [{"name": row["c"]}]}))
        if has_captions:
            write(f"in/photos/{row['s']}.txt", f"Photo number {row['n']}")
    pack("in", *advice(refusal("im2rec", "p", "in"), "--labels-from"))
    assert packed() == {"train": 9}


def test_unread_files_and_the_images_names_are_offered(refusal):
    images("in/photos", "{c}_{n}.png", 9)
    write("in/truth.txt", BIRDS)
    message = refusal("im2rec", "p", "in")
    assert "in/truth.txt" in message and "--labels-from names would give crow, lark, wren" in message


def test_measurements_are_told_their_task(pack, refusal):
    table("in/t.csv", "file,label", "{p},{n}.5", images("in", "{n}.png", 9))
    assert "--task regression" in refusal("im2rec", "p", "in")
    assert pack("in", "--task", "regression").err == ""


def test_one_training_image_of_each_class_is_packed_where_validation_repeats_them(pack):
    images("in/train", "{c}/{n}.png", 3)
    images("in/val", "{c}/{n}.png", 3)
    pack("in")
    assert packed() == {"train": 3, "val": 3}
