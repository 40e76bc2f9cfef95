"""Tables, lists and JSON files that label the images of a downloaded folder. Each image shows its class."""

import json
import os

import numpy as np
import pytest
from scipy.io import savemat
from sets import BIRDS, NUMBERS, images, names, packed, packing, table, write
from support import manifest

pack = pytest.fixture(packing, name="pack")


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.csv", "_classes.csv"])
def test_each_split_may_have_a_table_in_its_folder(pack, name):
    for split, count in ("train", 9), ("validation", 3):
        rows = [
            {**row, "hot": ",".join(np.eye(3, dtype=int)[row["k"]].astype(str))}
            for row in images(f"in/{split}", "data/{n}.png", count)
        ]
        header, line = {
            "metadata.jsonl": ("", '{{"file_name": "{p}", "label": "{c}", "size": [8, 8]}}'),
            "metadata.csv": ("file_name,label", "{p},{c}"),
            "_classes.csv": ("filename, crow, lark, wren", "{p},{hot}"),
        }[name]
        table(f"in/{split}/{name}", header, line, rows)
    pack("in")
    assert packed() == {"train": 9, "val": 3}


def test_a_table_may_label_one_split_and_folders_another(pack):
    table("in/train/sizes.csv", "path,number", "{p},{k}", images("in/train", "{c}/{n}.png", 9))
    table("in/val/truth.txt", "", "{p}\t{k}", images("in/val/images", "v{n}.png", 6))
    pack("in")
    assert packed() == {"train": 9, "val": 6}


def test_the_column_that_holds_trainings_classes_is_the_label_and_a_glossary_is_none(pack):
    images("in/train", "{c}/images/{n}.png", 9)
    table("in/val/boxes.txt", "", "{p}\t{k}\t{c}\t1{k}", images("in/val/images", "v{n}.png", 6))
    write("in/words.txt", ["crow\tblack bird", "lark\tsong bird", "wren\tsmall bird", "n12\tother thing"])
    assert pack("in").err == ""
    assert packed() == {"train": 9, "val": 6}


def test_a_class_may_be_called_image(pack):
    classes = ["chart", "image", "text"]
    images("in", "{c}/{n}.png", 9, classes=classes)
    pack("in")
    assert packed(classes) == {"train": 9}


def test_a_contest_has_one_table_and_the_same_names_in_two_folders(pack):
    table("in/train.csv", "id,age,breed", "{n},{n},{c}", images("in/train_images", "{n}.png", 9))
    table("in/test.csv", "id,age", "{n},{k}", images("in/test_images", "{n}.png", 12, start=1))
    write("in/sample_submission.csv", ["id,breed", "1,crow", "2,crow"])
    os.remove("in/train_images/4.png")
    assert "train_images/4: missing" in pack("in").err
    assert packed() == {"train": 8} and all(name.startswith("train_images/") for name in names("train"))


def test_a_tables_images_may_lie_in_several_folders_and_have_masks(pack):
    rows = images("in/part_1", "x{n}.jpg", 6) + images("in/part_2", "x{n}.jpg", 6, start=6)
    images("in/about/masks", "x{n}.png", 12)
    table("in/about/index.csv", "image_id,dx,sex", "{s},{c},{n}", rows)
    pack("in")
    assert packed() == {"train": 12} and all(name.startswith("part_") for name in names("train"))


@pytest.mark.parametrize("source", ["in", "in/files.txt"])
def test_lists_are_joined_by_a_number_that_also_fits_the_files(pack, source):
    rows = [
        {**row, "key": 12 - row["n"], "class": row["k"] + 1, "train": int(row["n"] < 9)}
        for row in images("in/img", "{n}.png", 12)
    ]
    table("in/files.txt", "", "{key} {p}", rows)
    table("in/file_labels.txt", "", "{key} {class}", rows[::-1])
    table("in/is_training.txt", "", "{key} {train}", rows)
    write("in/categories.txt", [f"{k + 1} {name}" for k, name in enumerate(BIRDS)])
    pack(source)
    assert packed() == {"train": 9, "test": 3}


def test_one_table_may_give_the_labels_and_another_the_splits(pack):
    rows = images("in/all", "{n}.png", 12)
    table("in/boxes.csv", "file,width", "{p},{k}{n}", rows)
    table("in/truth.csv", "file,label", "{p},{k}", rows)
    write("in/partition.csv", ["file,partition", *(f"{row['p']},{(row['n'] > 5) + (row['n'] > 8)}" for row in rows)])
    write("in/labelmap.json", json.dumps(dict(zip(BIRDS, range(3), strict=True))))
    pack("in")
    assert packed() == {"train": 6, "val": 3, "test": 3}


def test_a_row_may_label_a_folder_and_rival_labels_are_the_users_to_choose(pack, refusal):
    for side in "left", "right":
        rows = [images("in", f"{side}/{side}{{n}}/{number}.png", 3) for number in range(2)][0]
    table("in/studies.csv", "study,label", "left{n},{c}\nright{n},{c}", rows)
    assert "choose with --label-column, or --labels-from folders" in refusal("im2rec", "p", "in")
    pack("in", "--label-column", "label")
    assert packed() == {"train": 12}
    pack("in", "--labels-from", "folders")
    assert manifest("p")["classes"] == ["left", "right"]


def test_a_table_of_the_images_beside_class_folders_is_not_passed_over(pack, refusal):
    table("in/credits.csv", "file,photographer", "{p},Ann", images("in", "{c}/{n}.png", 9))
    assert "--label-column, or --labels-from folders" in refusal("im2rec", "p", "in")
    pack("in", "--ignore", "credits.csv")
    assert packed() == {"train": 9}


def test_a_text_that_is_not_utf8_and_names_no_image_is_only_warned_of(pack):
    images("in", "{c}/{n}.png", 9)
    write("in/notes.txt", "caf\xe9".encode("latin1"))
    assert "notes.txt: not UTF-8" in pack("in").err
    assert packed() == {"train": 9}


def test_a_list_outranks_folders_that_are_coarser_than_its_classes(pack):
    table("in/train.txt", "", "/{p} {k}", images("in/large", "birds/{c}/{n}.png", 9))
    table("in/val.txt", "", "{p} {k}", images("in/val_large", "{n}.png", 3, start=9))
    write("in/categories.txt", [f"{name} {k}" for k, name in enumerate(BIRDS)])
    pack("in")
    assert packed() == {"train": 9, "val": 3}


@pytest.mark.parametrize(
    "content",
    [
        lambda rows: [{"image": row["p"], "label": row["c"]} for row in rows],
        lambda rows: {row["p"]: row["c"] for row in rows},
        lambda rows: {bird: [row["s"] for row in rows if row["c"] == bird] for bird in BIRDS},
        lambda rows: {key: {str(row["n"]): row[at] for row in rows} for key, at in (("file", "p"), ("label", "c"))},
        lambda rows: {"columns": ["file", "label"], "index": [0], "data": [[row["p"], row["c"]] for row in rows]},
        lambda rows: {"labels": [[row["p"], row["c"]] for row in rows]},
        lambda rows: {"classes": BIRDS, "labels": {row["s"]: row["k"] for row in rows}},
        lambda rows: {
            "images": [{"id": 50 - row["n"], "file_name": row["p"]} for row in rows],
            "annotations": [{"image_id": 50 - row["n"], "category_id": row["k"] + 4} for row in rows],
            "categories": [{"id": k + 4, "name": name} for k, name in enumerate(BIRDS)],
        },
    ],
)
def test_json_in_its_usual_shapes(pack, content):
    write("in/labels.json", json.dumps(content(images("in/data", "b{n}.png", 9)), indent=1))
    pack("in")
    assert packed() == {"train": 9}


def test_a_label_may_lie_beside_each_image(pack):
    for row in images("in", "{n:04}.jpg", 9):
        write(f"in/{row['s']}.cls", str(row["k"]))
    pack("in")
    assert packed(NUMBERS) == {"train": 9}


def test_labels_may_follow_the_order_of_the_names(pack):
    rows = images("in/jpg", "image_{n}.jpg", 12, start=1)
    savemat("in/labels.mat", {"labels": [row["k"] for row in rows]})
    savemat("in/sets.mat", {"trnid": np.arange(4, 13), "tstid": [1, 2, 3]})
    assert "follow the images in order" in pack("in").out
    assert packed(NUMBERS) == {"train": 9, "test": 3}
    assert names("test") == ["jpg/image_1.jpg", "jpg/image_2.jpg", "jpg/image_3.jpg"]


def test_matlabs_structs_are_a_table(pack):
    rows = [(row["n"] % 2, row["k"] + 1, row["p"]) for row in images("in/photos", "{n}.png", 9)]
    savemat("in/notes.mat", {"notes": np.array([rows], [("box_y", "O"), ("class", "O"), ("fname", "O")])})
    savemat("in/meta.mat", {"class_names": np.array([BIRDS], object)})
    pack("in")
    assert packed() == {"train": 9}
