import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    ROOT,
    decode_with_mxnet,
    manifest,
    read_with_mxnet,
    save_photos,
)

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.images import Storage, store
from resattn.data.packing.options import PackOptions
from resattn.data.packing.pack import pack
from resattn.data.targets.classes import ClassForm


def labelled(prefix, split="train"):
    """Each stored JPEG's class, by the name of the file that it came from."""
    names = {path.read_bytes(): path.stem for path in Path().rglob("*.jpg") if path.is_file()}
    classes = manifest(prefix)["classes"]
    return {names[image]: classes[int(label)] for label, image in read_with_mxnet(f"{prefix}_{split}.rec")}


def test_a_messy_folder_packs_like_a_clean_one(cli):
    save_photos(
        "in/Train/猫/a.jpg",
        "in/Train/cafe\u0301/deep/b.jpg",
        "in/Train/zoo/c.jpg",
        "in/VALID/café/d.jpg",
        "in/VALID/猫/e.jpg",
    )
    save_photos("in/Train/.ipynb_checkpoints/x.png", "in/__MACOSX/Train/y.png", "in/Train/zoo/.hidden.png")
    for litter in "in/Train/.DS_Store", "in/Train/zoo/Thumbs.db", "in/Train/zoo/._c.png", "in/LICENSE.txt":
        Path(litter).write_text("litter")
    Path("in/Train/empty").mkdir()
    Path("in/Train/zoo/loop").symlink_to(".")
    assert cli("im2rec", "p", "in").err == ""
    assert manifest("p")["classes"] == ["café", "empty", "zoo", "猫"]
    assert labelled("p") == {"a": "猫", "b": "café", "c": "zoo"}
    assert labelled("p", "val") == {"d": "café", "e": "猫"}


def test_a_class_may_be_called_train(cli):
    save_photos("in/train/a.jpg", "in/bus/b.jpg")
    cli("im2rec", "p", "in")
    assert labelled("p") == {"a": "train", "b": "bus"}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("in/val/x.jpg", "in/val: no class folders"),
        ("in/val/owl/x.jpg", "'owl', which training lacks"),
        ("in/train/x.jpg", "in no class folder"),
    ],
)
def test_folders_that_would_mislabel_are_refused(refusal, extra, message):
    save_photos("in/train/cat/a.jpg", "in/train/dog/b.jpg", extra)
    assert message in refusal("im2rec", "p", "in")


def classes_and_order(prefix):
    return manifest(prefix)["classes"], manifest(prefix)["ordered"]


def test_numbered_classes_sort_by_value(cli):
    save_photos("n/10/a.jpg", "n/2/b.jpg")
    cli("im2rec", "numbers", "n")
    assert classes_and_order("numbers") == (["2", "10"], True)


def test_named_classes_have_no_order_for_a_loss_to_use(cli, refusal):
    save_photos("w/mild/c.jpg", "w/none/d.jpg")
    cli("im2rec", "sorted", "w", "--val", "w")
    assert classes_and_order("sorted") == (["mild", "none"], False)
    for flags in ["--loss", "kappa"], ["--loss", "mse"], ["--monitor", "kappa"]:
        assert "pack it with --classes" in refusal("train", "--data", "sorted", *flags)


def test_named_classes_take_a_given_order(cli):
    save_photos("w/mild/c.jpg", "w/none/d.jpg")
    cli("im2rec", "given", "w", "--classes", "none, mild")
    assert classes_and_order("given") == (["none", "mild"], True)
    assert labelled("given") == {"c": "mild", "d": "none"}


def test_a_given_order_must_have_every_class(refusal):
    save_photos("w/mild/c.jpg", "w/none/d.jpg")
    assert "leaves out 'mild'" in refusal("im2rec", "p", "w", "--classes", "none")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.lst", "0\t1.000000\tin/a.jpg\n1\t5.000000\tin/b c.jpg\n"),
        ("l.txt", "\ufeffin\\a.jpg 1\r\n\r\nin/b c.jpg\t5"),
        ("l.csv", "in/a.jpg,1\nin/b c.jpg,5\n"),
        (
            "l.csv",
            "\ufeffsep=;\r\nMy photos;;\r\n;;\r\nNotes;File Name;LABEL\r\nx;in/a;1,0\r\n;;\r\ny; in/B C.JPG ;5\r\n",
        ),
        ("l.CSV", 'who\twhat\n"in/a"\t1\nin/b c\t5.0\n'),
    ],
)
def test_lists_as_people_save_them(cli, name, text):
    save_photos("in/a.jpg", "in/b c.jpg")
    Path(name).write_text(text, newline="")
    assert cli("im2rec", "p", name).err == ""
    assert labelled("p") == {"a": "1", "b c": "5"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.txt", "a.jpg 1\nb.jpg 16777217", "line 2: a record cannot hold the label 16777217"),
        ("l.txt", "a.jpg -1", "not a class number"),
        ("l.lst", "0\tnan\ta.jpg", "cannot hold the label nan"),
        ("l.csv", "file,left,right\na.jpg,1,2", "give --label-column one of 'left', 'right'"),
        ("l.csv", "file,label\na.jpg,cat\nb.jpg,", "line 3 has no label"),
        ("l.csv", "a.jpg,Cat\nb.jpg,cat", "are 'Cat' and 'cat' one class?"),
        ("l.csv", "a.jpg,cat\nb.jpg,ｃａｔ.", "one class?"),
        ("l.csv", "x.jpg,1", "is --root right?"),
    ],
)
def test_unclear_lists_are_refused(refusal, name, text, message):
    save_photos("a.jpg", "b.jpg")
    Path(name).write_text(text)
    assert message in refusal("im2rec", "p", name)


def test_a_split_is_stratified_and_keeps_groups_together(cli):
    save_photos(*(f"in/{n}.jpg" for n in range(60)))
    Path("l.csv").write_text(
        "eye,grade,patient,age\n" + "".join(f"{n},{int(n >= 40)},p{n // 2},50\n" for n in range(60))
    )
    flags = "--root in --file-column Eye --label-column 2 --val-fraction 0.2".split()
    cli("im2rec", "p", "l.csv", *flags, "--group-column", "patient")
    assert manifest("p")["splits"]["val"]["class_counts"] == [8, 4]
    patients = [{int(name) // 2 for name in labelled("p", split)} for split in ("train", "val")]
    assert (len(patients[0]), len(patients[1]), patients[0] & patients[1]) == (24, 6, set())


@pytest.fixture
def grouped(cli):
    """The set p, in several parts, with three images of each patient."""
    save_photos(*(f"in/{n}.jpg" for n in range(60)))
    Path("l.csv").write_text("file,label,patient\n" + "".join(f"in/{n},{n // 30},p{n // 3}\n" for n in range(60)))
    cli("im2rec", "p", "l.csv", "--group-column", "patient", "--part-size", 0.05, "-j", 1)


def test_the_held_out_tenth_keeps_the_packed_groups_whole(grouped):
    train, held = open_dataset("p").for_training()
    for split, count in (train, 18), (held, 2):
        pairs = {(int(Path(split.name(at)).stem) // 3, split.groups[at]) for at in range(len(split))}
        assert len(pairs) == len(set(split.groups)) == len(split) / 3 == count


def test_a_set_that_has_lost_a_file_of_groups_is_refused_until_it_is_repacked(grouped, cli):
    os.remove("p_train.1.groups")
    with pytest.raises(DataError, match="p_train.1.groups: missing"):
        open_dataset("p")
    cli("im2rec", "p", "l.csv", "-j", 1)
    assert open_dataset("p").split("train").groups is None and not list(Path().glob("*.groups"))


def test_splits_may_have_lists_of_their_own(cli):
    save_photos("a.jpg", "b.jpg", "c.jpg")
    Path("train.txt").write_text("a.jpg 0\nb.jpg 1")
    Path("val.txt").write_text("c.jpg 1")
    cli("im2rec", "p", "train.txt", "--val", "val.txt")
    assert labelled("p", "val") == {"c": "1"}


@pytest.fixture
def unreadable():
    save_photos("in/x/a.jpg", "in/y/b.jpg", "in/y/cut.jpg")
    os.truncate("in/y/cut.jpg", 900)
    Path("in/x/empty.jpg").touch()
    Path("in/x/page.jpg").write_text("<html>")


def test_unreadable_files_are_skipped_with_their_causes(unreadable, cli):
    errors = cli("im2rec", "p", "in").err
    for cause in "cut.jpg: damaged image", "empty.jpg: the file is empty", "page.jpg: not an image", "Skipped 3":
        assert cause in errors


def test_strict_refuses_unreadable_files_and_keeps_the_earlier_set(unreadable, cli, refusal):
    cli("im2rec", "p", "in", "-j", 1)
    before = {path: path.read_bytes() for path in Path().glob("p*")}
    assert ".jpg: " in refusal("im2rec", "p", "in", "--strict", "--resize", 10)
    assert {path: path.read_bytes() for path in Path().glob("p*")} == before


def test_a_dry_run_tells_all_and_writes_nothing(cli):
    save_photos(*(f"in/train/{n % 2}/{n}.jpg" for n in range(4)), *(f"in/test/{n}.jpg" for n in range(7)))
    Path("in/train/0/page.jpg").write_text("<html>")
    printed = cli("im2rec", "out/p", "in", "--dry-run", "-j", 1)
    assert "in/test/6.jpg" in printed.out and "Would pack 4 train images of 2 classes" in printed.out
    assert "page.jpg: not an image" in printed.err and os.listdir() == ["in"]


def test_the_function_reports_to_its_caller(capsys):
    save_photos("in/x/a.jpg", "in/y/b.jpg")
    heard = []
    made = pack("p", Path("in"), ClassForm(), classes=["y", "x"], num_thread=1, report=lambda *said: heard.append(said))
    assert made.classes == ["y", "x"] and ("note", "Images: 2 train") in heard and capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "value"), [("resize", -1), ("val_fraction", 1), ("quality", "best"), ("pixel_range", (0, float("nan")))]
)
def test_the_function_checks_its_arguments(name, value):
    save_photos("in/x/a.jpg", "in/y/b.jpg")
    with pytest.raises(DataError, match=f"^{name}="):
        pack("p", "in", ClassForm(), **{name: value})


@pytest.mark.parametrize(
    ("dtype", "ending", "low", "high"),
    [
        ("u2", "png", 0, 4095),
        ("i4", "tif", -1000, 3000),
        ("f4", "tif", 0, 1023),
        ("f4", "tif", 0, 1),
        ("u2", "tif", 30_000, 30_510),
    ],
)
def test_deep_pixels_are_scaled_by_one_rule_that_the_manifest_keeps(cli, dtype, ending, low, high):
    ramp = np.linspace(0, 1, 256).reshape(16, 16)
    for path, share in ("in/train/a/full", 1), ("in/train/b/dim", 0.5), ("in/val/b/dim", 0.5):
        Path(path).parent.mkdir(parents=True)
        Image.fromarray((low + (high - low) * share * ramp).astype(dtype)).save(f"{path}.{ending}")
    assert f"values run from {low} to {high}" in cli("im2rec", "p", "in", "-j", 1).out
    ((_, stored),) = read_with_mxnet("p_val.rec")
    assert np.abs(decode_with_mxnet(stored)[..., 0] - 127.5 * ramp).max() <= 1
    assert store(Path(f"in/val/b/dim.{ending}").read_bytes(), Storage(**manifest("p")["storage"]))[0] == stored
    cli("im2rec", "p", "in", "-j", 1, "--pixel-range", low, (low + high) / 2)
    assert decode_with_mxnet(read_with_mxnet("p_val.rec")[0][1]).max() == 255


def test_the_manual_names_every_packing_option():
    flags = set(re.findall(r"--([a-z-]+)", (ROOT / "docs/data.md").read_text()))
    assert {name.replace("_", "-") for name in PackOptions.model_fields} <= flags
