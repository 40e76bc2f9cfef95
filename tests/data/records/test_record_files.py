"""Records that other tools wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from numbered_sets import LOADER, flat, numbered, seen, write_with_mxnet
from support import write_records

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.pipeline import Augmentation
from resattn.data.records.record_files import find_records
from resattn.data.records.recordio import MAGIC


@pytest.mark.parametrize(
    ("given", "expected", "strangers"),
    [
        ("train", {"train": "train", "val": "val", "test": "test"}, "interval train2"),
        ("train.rec", {"train": "train", "val": "valid"}, ""),
        ("d", {"train": "d/Train", "val": "d/Validation"}, ""),
        ("train_480.rec", {"train": "train_480", "val": "val_480"}, "val_256 train_256"),
        ("pets-train", {"train": "pets-train", "test": "pets-test"}, "cats-val"),
        ("pets", {"train": "pets.train", "val": "pets.val"}, ""),
        ("train", {"train": "train_0 train_1", "val": "val"}, ""),
        ("train", {"train": "train_train", "val": "train_val"}, "test"),
        ("test.rec", {"train": "test"}, "train val"),
        ("pets", {"train": "pets_train", "val": "pets_val"}, "pets_256_train pets_256_val pets_big_train pets_valid"),
        ("pets", {"train": "pets_train"}, "pets_0_train pets_1_train pets_1_val"),
        ("pets", {"train": "pets"}, "pets_2019 pets.256"),
        ("pets.256.rec", {"train": "pets.256"}, "pets"),
        ("pets", {"train": "pets_0_train pets_1_train", "val": "pets_val"}, "pets_256_train"),
        ("pets_256", {"train": "pets_256_train"}, "pets_train pets_val"),
    ],
)
def test_a_sets_files_are_found_and_its_neighbours_left(given, expected, strangers):
    Path("d").mkdir()
    paths = {split: [Path(f"{stem}.rec") for stem in stems.split()] for split, stems in expected.items()}
    for path in [*sum(paths.values(), []), *(f"{stem}.rec" for stem in strangers.split())]:
        Path(path).write_text("records")
    assert find_records(given)[2] == paths


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        ("x_0 x_1 x_3", "x_3.rec: the file with the number 2 is missing"),
        ("x_train x_train.2", "x_train.2.rec: the file with the number 1 is missing"),
        ("x_256_train x_512_train", "no set has exactly this name; give one of its files, such as x_256_train.rec"),
        ("x_train x_valid x_dev", "could each be the val split"),
    ],
)
def test_a_gap_or_two_readings_are_refused(stems, message):
    for stem in stems.split():
        Path(f"{stem}.rec").write_text("records")
    with pytest.raises(DataError, match=message):
        find_records("x")


@pytest.mark.parametrize("as_face2rec", [False, True])
def test_insightfaces_ranges_are_no_images(cli, as_face2rec):
    """InsightFace's own packer writes key 0 after the images, and gives each image a second label."""
    faces = [([n // 10, 1] if as_face2rec else n // 10, flat(n)) for n in range(30)]
    items = [([31, 34], b""), *faces, *(([first, first + 10], b"") for first in (1, 11, 21))]
    keys = [*range(1, 31), 0, 31, 32, 33] if as_face2rec else range(34)
    write_with_mxnet("train", [items[key] for key in keys], keys)
    report = " ".join(cli("check", "train", "--rebuild-index").out.split())
    assert "class train 0 10 1 10 2 10 all 30" in report and "Faults: none" in report
    dataset = open_dataset("train")
    assert seen(LOADER.validation(dataset.split("train"))) == [(n, n // 10) for n in range(30)]
    assert [len(split) for split in dataset.for_training()] == [27, 3]


def test_a_gif_among_the_records_trains(cli):
    write_records("x_train.rec", [flat(n, "GIF" if n == 11 else "PNG") for n in range(12)], [n % 3 for n in range(12)])
    assert sorted(seen(LOADER.training(open_dataset("x").split("train"), Augmentation(), 0))) == numbered(range(12))
    assert "im2rec converts once): 1\n  x_train.rec record 11\n" in cli("check", "x").out


def test_names_come_from_ours_or_mxnets_list_unless_it_is_stale():
    def names():
        return [open_dataset("x").split("train").name(n) for n in range(2)]

    write_with_mxnet("x", [(1, flat(0)), (0, flat(1))], keys=[7, 3])
    unnamed = ["x.rec record 0", "x.rec record 1"]
    Path("x.lst").write_text("3\t0.000000\tcat/a b.jpg\r\n5\t0.000000\tskipped.jpg\r\n7\t1.000000\tdog/é.jpg\r\n")
    assert names() == ["dog/é.jpg", "cat/a b.jpg"]
    Path("x.lst").write_text("3\t1.000000\tdog/c.jpg\n7\t1.000000\tdog/d.jpg\n")
    assert names() == unnamed
    ours = ["line\nbreak.png", "caf\udce9.png"]
    for listed, expected in (ours, ours), (ours[:1], unnamed), ([1, 2], unnamed):
        Path("x.names").write_text("".join(f"{json.dumps(name)}\n" for name in listed))
        assert names() == expected


@pytest.mark.parametrize(
    ("task", "rows"),
    [
        ("multilabel", [[n % 2, n // 2 % 2, 1] for n in range(8)]),
        ("regression", [[n / 4] for n in range(8)]),
        ("regression", [[n / 4, float(np.frombuffer(MAGIC, "<f4")[0]) if n == 5 else -1e6] for n in range(8)]),
    ],
)
def test_rows_of_labels_come_through_both_feeds_and_check(cli, task, rows):
    write_with_mxnet("x", [(row, flat(n)) for n, row in enumerate(rows)])
    write_with_mxnet("y", [(row, flat(n, "GIF" if n == 2 else "BMP")) for n, row in enumerate(rows)])
    given = task if len(rows[0]) == 1 else ""  # a lone label is a class, unless the user says otherwise
    dataset = open_dataset("x", task=given)
    split = dataset.split("train")
    assert dataset.form.task == task and split.labels.dtype == np.float32 and split.labels.tolist() == rows
    for each in split, open_dataset("y", task=given).split("train"):
        assert seen(LOADER.validation(each)) == list(enumerate(rows))
        assert sorted(seen(LOADER.training(each, Augmentation(), 0))) == list(enumerate(rows))
    assert cli("check", "x", "--task", task).out.startswith(dataset.form.noun)


def test_the_task_settles_what_the_labels_leave_open(cli, refusal):
    write_with_mxnet("x", [([n, 40], flat(n)) for n in range(4)])
    assert "each record holds 2 labels" in refusal("check", "x") and "--task" in refusal("check", "x")
    assert "train mean" in cli("check", "x", "--task", "regression").out
    assert "x.rec: record 0 " in refusal("check", "x", "--task", "multilabel")


def test_the_task_cannot_contradict_a_manifest(refusal, shapes):
    assert "packed for classification" in refusal("check", shapes, "--task", "regression")


def test_records_with_different_numbers_of_labels_are_refused(refusal):
    write_with_mxnet("y", [([0, 1], flat(0)), ([0, 1, 1], flat(1))])
    assert "record 1 holds 3 labels, and record 0 holds 2" in refusal("check", "y")
