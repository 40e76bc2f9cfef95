"""Sources that could be misread without a word. Each is read rightly, warned of, or refused with advice that works."""

import shlex
import shutil

import numpy as np
import pytest
from sets import BIRDS, images, packed, packing, records, table, write
from support import manifest

pack = pytest.fixture(packing, name="pack")


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("p{n}", "label,image", "{c},{s}"),
        ("p{n}", "", "{c},{s}"),
        ("p{n}", "case,scan,dx,age", "c{n},{s},{c},3{n}"),
        ("{n}", "label,id", "{c},{s}"),
        ("10{n}", ",id,label", "{n},{s},{c}"),
    ],
)
def test_a_table_of_labels_is_not_taken_for_class_names(pack, name, header, line):
    table("in/labels.csv", header, line, images("in/images", f"{name}.png", 18)[:9])
    pack("in")
    assert packed() == {"train": 9}


def test_a_header_that_ends_before_the_column_of_files_is_refused(refusal):
    table("in/labels.csv", "label", "{c},{s}.png", images("in/images", "p{n}.png", 6))
    assert "labels.csv: the images are named in column 2" in refusal("im2rec", "p", "in")


def test_a_table_of_labels_is_not_passed_over_for_folders(pack, refusal):
    table("in/labels.csv", "label,image", "{c},p{n}", images("in/a", "p{n}.png", 6) + images("in/b", "p{n}.png", 6, 6))
    assert "choose with --label-column" in refusal("im2rec", "p", "in")
    pack("in", "--label-column", "label")
    assert packed() == {"train": 12}


def test_class_names_stay_so_where_their_numbers_fit_images(pack):
    table("in/train.csv", "id,label", "{n},{k}", images("in/images", "{n}.png", 9))
    write("in/classes.csv", ["id,name,kind", *(f"{k},{name},bird" for k, name in enumerate(BIRDS))])
    pack("in")
    assert [name.split(",")[0] for name in manifest("p")["classes"]] == BIRDS


@pytest.mark.parametrize("labels", ["folders", "table", "arrays"])
def test_a_list_that_is_not_used_is_named(pack, labels):
    write("in/classes.txt", ["ant", "bee"])
    if labels == "arrays":
        np.savez("in/set.npz", images=np.zeros((6, 8, 8), np.uint8), labels=np.arange(6) % 3)
    else:
        rows = images("in", "{c}/{n}.png" if labels == "folders" else "{n}.png", 9)
        if labels == "table":
            table("in/truth.csv", "file,label", "{p},{k}", rows)
    assert any(line.startswith("Left out") and "in/classes.txt" in line for line in pack("in").out.splitlines())


@pytest.mark.parametrize("label", ["{k}", "{one}", "{c}"])
@pytest.mark.parametrize("source", ["in", "in/truth.csv --classes in/classes.txt"])
def test_a_heading_above_class_names_is_no_class(pack, label, source):
    rows = [{**row, "one": row["k"] + 1} for row in images("in", "{n}.png", 9)]
    table("in/truth.csv", "file,label", "{p}," + label, rows)
    write("in/classes.txt", ["Class Name", *BIRDS])
    assert pack(*source.split()).err == ""
    assert packed() == {"train": 9} and manifest("p")["classes"] == BIRDS


@pytest.mark.parametrize(("first", "names"), [(1, [*BIRDS, "owl"]), (0, ["Vogel", *BIRDS])])
@pytest.mark.parametrize("source", ["in", "in/truth.csv --classes in/classes.txt"])
def test_names_that_also_fit_when_moved_by_one_are_warned_of(pack, first, names, source):
    write("in/truth.csv", ["file,label", *(f"{row['p']},{row['k'] + first}" for row in images("in", "{n}.png", 9))])
    write("in/classes.txt", names)
    assert "put each name's number before it" in pack(*source.split()).err
    write("in/classes.txt", [f"{k} {name}" for k, name in enumerate([*BIRDS, "owl"], first)])
    assert pack(*source.split()).err == ""
    assert packed() == {"train": 9}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("0 1 2 ? -1", "0 1 2"),
        ("cat dog ? no_label", "cat dog"),
        ("-1 1", "-1 1"),
        ("-2 -1 0 1", "-2 -1 0 1"),
        ("a b ?", "? a b"),
    ],
)
def test_placeholders_are_unlabelled_unless_classes_keeps_them(pack, labels, classes):
    cells = labels.split() + classes.split()
    write("in/t.csv", ["file,label", *(f"{row['p']},{cells[row['n']]}" for row in images("in", "{n}.png", len(cells)))])
    assert not pack("in").err
    assert manifest("p")["classes"] == classes.split() and len(records("train")) == 2 * len(classes.split())
    pack("in", f"--classes={labels.replace(' ', ',')}")
    assert manifest("p")["classes"] == labels.split() and len(records("train")) == len(cells)


def test_one_word_among_class_numbers_is_the_users_to_explain(pack, refusal):
    rows = images("in", "{n}.png", 9)
    write("in/t.csv", ["file,label", *(f"{row['p']},{row['k'] if row['n'] else 'tbd'}" for row in rows)])
    assert "give --unknown tbd" in refusal("im2rec", "p", "in")
    pack("in", "--unknown", "tbd")
    assert packed(list("012")) == {"train": 8}


def test_splits_may_be_abbreviated(pack):
    rows = images("in", "{n}.png", 12)
    write("in/t.csv", ["file,label,use", *(f"{row['p']},{row['c']},{'TE' if row['n'] > 8 else 'TR'}" for row in rows)])
    pack("in")
    assert packed() == {"train": 9, "test": 3}


def test_unknown_names_of_splits_are_refused(refusal):
    rows = images("in", "{n}.png", 12)
    write("in/t.csv", ["file,label,tr_te", *(f"{row['p']},{row['c']},{'ab'[row['n'] > 8]}" for row in rows)])
    assert "which splits are a, b" in refusal("im2rec", "p", "in")


def test_folds_are_refused_and_pieces_of_a_split_are_not(pack, refusal):
    rows = images("in/images", "{c}/{n}.png", 12)
    for name, part in {"train1": rows[:6], "train2": rows[6:9], "val1": rows[9:]}.items():
        table(f"in/lists/{name}.txt", "", "{p}", part)
    pack("in")
    assert packed() == {"train": 9, "val": 3}
    table("in/lists/val2.txt", "", "{p}", rows[:3])
    pack(*shlex.split(refusal("im2rec", "p", "in").partition("as in ")[2]))
    assert packed() == {"train": 6, "val": 3}


@pytest.mark.parametrize("classes", [["beaker", "test_tube", "training_shoe"], ["car", "test", "train"]])
def test_classes_that_are_taken_for_splits_are_told_the_way_out(pack, refusal, classes):
    images("in", "{c}/{n}.png", 9, classes=classes)
    assert "are classes and not splits, give --labels-from folders" in refusal("im2rec", "p", "in")
    pack("in", "--labels-from", "folders")
    assert packed(classes) == {"train": 9}


def test_a_list_for_each_tag_and_split_is_a_column(pack):
    rows, tags = images("in/photos", "x{n}.png", 12), ["boat", "car", "train"]
    for split, part in {"train": rows[:9], "val": rows[9:], "trainval": rows}.items():
        for k, tag in enumerate(tags):
            lines = [f"{row['s']} {1 if row['k'] >= k else -1:2}" for row in part]
            write(f"in/sets/{tag}_{split}.txt", lines[:: -1 if k else 1])
    assert "Layout: Pascal VOC" in pack("in").out
    assert manifest("p")["classes"] == tags and [len(records(split)) for split in ("train", "val")] == [9, 3]
    assert all(labels == [1, shown >= 1, shown >= 2] for labels, shown in records("train") + records("val"))


@pytest.mark.parametrize("folder", ["labels", "images"])
def test_files_of_boxes_are_named_as_not_read(refusal, folder):
    for row in images("in/images", "{n}.png", 9):
        write(f"in/{folder}/{row['s']}.txt", f"{row['k']} 0.5 0.5 0.2 0.3")
    assert f"(in/{folder}/0.txt, in/{folder}/1.txt and 7 more) are not read" in refusal("im2rec", "p", "in")


def test_labels_have_one_origin_where_a_table_agrees_with_the_folders(pack):
    table("in/t.csv", "file,label", "{p},{k}", images("in", "{c}/{n}.png", 9))
    told = pack("in").out
    assert "Labels: the folders" in told and "it agrees with the folders" in told and "labels in" not in told


def test_check_tells_duplicates_whose_labels_conflict(pack, cli):
    images("in", "{c}/{n}.png", 9)
    shutil.copy("in/crow/0.png", "in/crow/twin.png")
    shutil.copy("in/lark/1.png", "in/wren/stray.png")
    pack("in")
    conflict, harmless = [line for line in cli("check", "p").out.splitlines() if " = " in line]
    assert "stray.png" in conflict and conflict.endswith("whose labels conflict") and "conflict" not in harmless


def test_a_folder_called_images_does_not_settle_which_of_two_is_meant(pack, refusal):
    images("in/crops", "x{n}.png", 9)
    table("in/t.csv", "file,label", "{p},{c}", images("in/images", "x{n}.png", 9))
    assert "in in/crops or in in/images; choose with --root" in refusal("im2rec", "p", "in")
    pack("in", "--root", "in/images")
    assert packed() == {"train": 9}


def test_splits_numbered_from_one_need_the_option(pack, refusal):
    rows = images("in", "x{n}.png", 12)
    write("in/t.csv", ["file,label,split", *(f"{r['p']},{r['c']},{max(r['n'] // 3, 1)}" for r in rows)])
    assert "Give --split-column split if so" in refusal("im2rec", "p", "in")
    pack("in", "--split-column", "split")
    assert packed() == {"train": 6, "val": 3, "test": 3}


def test_a_list_of_numbers_is_not_passed_over_because_most_of_its_images_are_missing(pack, refusal):
    images("in", "{c}/{n}.png", 9, start=100)
    write("in/grades.txt", [f"{n} {n % 2}" for n in range(100, 140)])
    assert "--ignore grades.txt" in refusal("im2rec", "p", "in")
    pack("in", "--ignore", "grades.txt")
    assert packed() == {"train": 9}


def test_a_doubtful_table_is_refused_though_one_column_repeats_the_folders(pack, refusal):
    rows = images("in", "{k}/x{n}.png", 9)
    write("in/t.csv", ["file,kind,blurred", *(f"{row['p']},{row['k']},{row['n'] % 2}" for row in rows)])
    assert "may contradict the class folders in in; choose with --label-column" in refusal("im2rec", "p", "in")
    pack("in", "--labels-from", "folders")
    assert packed(list("012")) == {"train": 9}


@pytest.mark.parametrize(("header", "line"), [("photo_2024,grade_1", "{p},{k}"), ("scan1,score", "{s},{k}")])
def test_a_heading_with_a_digit_is_no_missing_image(pack, header, line):
    table("in/t.csv", header, line, images("in", "x{n}.png", 9))
    assert pack("in").err == ""
    assert packed(list("012")) == {"train": 9}


def test_names_that_end_in_shuffled_numbers_are_the_users_to_explain(pack, refusal):
    table("in/t.csv", "file,label", "{p},{k}", images("in", "{n}.png", 9))
    classes = ["grade 2", "grade 0", "grade 1"]
    write("in/classes.txt", classes)
    assert "in/classes.txt: is the number in 'grade 2' its label, or part of" in refusal("im2rec", "p", "in")
    write("in/classes.txt", [f"{k} {name}" for k, name in enumerate(classes)])
    pack("in")
    assert packed(classes) == {"train": 9}
