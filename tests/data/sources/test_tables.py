"""One table or list as the source, with each kind of target."""

import json

import numpy as np
import pytest
from sets import BIRDS, NUMBERS, images, names, packed, packing, records, table, write
from support import manifest

pack = pytest.fixture(packing, name="pack")


@pytest.fixture
def rows():
    return images(".", "img/{n}.png", 12)


def targets(split="train"):
    """Each image's labels, by its number."""
    numbers = [int(name.removeprefix("img/").removesuffix(".png")) for name in names(split)]
    return dict(sorted(zip(numbers, (labels for labels, _ in records(split)), strict=True)))


@pytest.mark.parametrize(
    ("heading", "first", "second", "split"),
    [
        ("Usage", "Training", "PublicTest", "test"),
        ("where", "train", "dev", "val"),
        ("is_valid", "False", "True", "val"),
        ("is_training_image", "1", "0", "test"),
        ("test", "no", "yes", "test"),
        ("split", "0", "1", "test"),
    ],
)
def test_a_column_may_give_the_split(pack, rows, heading, first, second, split):
    write("l.csv", [f"file,{heading},kind", *(f"{r['p']},{first if r['n'] < 9 else second},{r['c']}" for r in rows)])
    pack("l.csv")
    assert packed() == {"train": 9, split: 3}
    pack("l.csv", "--split-column", "none", "--label-column", "kind")
    assert packed() == {"train": 12}


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [("valid", "111111111000", "--split-column valid if so"), ("split", "012012012012", "--split-column none")],
)
def test_a_column_that_may_or_may_not_give_the_split_is_refused(refusal, rows, heading, cells, message):
    write("l.csv", [f"file,label,{heading}", *(f"{row['p']},{row['c']},{cells[row['n']]}" for row in rows)])
    assert message in refusal("im2rec", "p", "l.csv")


def test_rows_of_another_split_or_without_a_label_are_left_out_by_line(pack, rows):
    table("l.csv", "file,label,set", "{p},{c},train", rows[:9])
    with open("l.csv", "a") as file:
        file.write("img/9.png,NA,train\nimg/10.png,,train\nimg/11.png,wren,spare\nTotal,12,\n")
    printed = pack("l.csv").out
    assert "2 unlabelled rows (l.csv: line 11, l.csv: line 12)" in printed
    assert "1 row of no known split (l.csv: line 13)" in printed and "line 14 left out" in printed
    assert packed() == {"train": 9}


@pytest.mark.parametrize("header", ["", "photo,grade"])
def test_an_id_is_not_confused_with_a_label_that_also_fits_a_file(pack, rows, header):
    table("l.csv", header, "{n},{k}", [{"n": 77, "k": 1}, *rows])
    assert "img/77: missing" in pack("l.csv", "--root", "img").err
    assert packed(NUMBERS) == {"train": 12}


def test_two_columns_of_numbers_that_fit_the_files_are_refused(refusal, rows):
    write("l.csv", ["row,photo,label", *(f"{11 - row['n']},{row['n']},{row['c']}" for row in rows)])
    assert "give --file-column one of 'row', 'photo'" in refusal("im2rec", "p", "l.csv", "--root", "img")


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("kingdom,file,name", "animal,{p},{c}"),
        (",file,class_id,class_name", "{n},{p},{k},{c}"),
        ("path,label", "C:\\Users\\me\\birds\\img\\{n}.png,{c}"),
        ("path,label", "/home/me/birds/{p},{c}"),
        ("path,label", "{n}.jpeg,{c}"),
        ("label", "{p},{c}"),
    ],
)
def test_the_files_and_labels_are_found_among_other_things(pack, rows, header, line):
    table("l.csv", header, line, rows)
    pack("l.csv")
    assert packed() == {"train": 12}


def test_two_plausible_columns_are_refused(refusal, rows):
    write("l.csv", ["file,species,category", *(f"{row['p']},{row['c']},{row['n'] % 2}" for row in rows)])
    assert "--label-column one of 'species', 'category'" in refusal("im2rec", "p", "l.csv")


def test_a_column_for_each_class_is_read_in_any_order(pack, rows):
    hot = [{**row, **dict(zip(BIRDS, np.eye(3)[row["k"]], strict=True))} for row in rows]
    table("a.csv", "image,wren,crow,lark,owl", "{s},{wren},{crow},{lark},0", hot[:9])
    table("b.csv", "image,owl,crow,lark,wren", "{s},0,{crow},{lark},{wren}", hot[9:])
    pack("a.csv", "--val", "b.csv")
    assert packed() == {"train": 9, "val": 3}


def test_leading_zeros_make_no_other_class(pack, rows):
    images("in", "{k:03}/{n}.png", 9)
    table("l.csv", "Filename;Width;ClassId", "{p};8;{k}", rows)
    pack("in", "--test", "l.csv")
    assert packed(["000", "001", "002"]) == {"train": 9, "test": 12}


def test_each_list_finds_its_own_root(pack):
    table("a.txt", "", "{p} {k}", images("training", "{n}.png", 9))
    table("b.txt", "", "/{p} {k}", images("val", "{n}.png", 6, start=1))
    pack("a.txt", "--val", "b.txt")
    assert packed(NUMBERS) == {"train": 9, "val": 6} and names("val")[0] == "val/1.png"


def test_two_folders_that_both_fit_are_refused(refusal):
    images("large", "{n}.png", 6)
    table("l.txt", "", "{p} {k}", images("small", "{n}.png", 6))
    assert "in large or in small; choose with --root" in refusal("im2rec", "p", "l.txt")


@pytest.mark.parametrize(
    ("first", "legend"),
    [
        (0, "crow\nlark\nwren"),
        (1, "crow\nlark\nwren"),
        (5, "id,name\n7,wren\n5,crow\n6,lark"),
        (0, "crow 0\nlark 1\nwren 2"),
    ],
)
def test_a_file_names_the_numbers(pack, rows, first, legend):
    write("l.txt", [f"{row['p']} {row['k'] + first}" for row in rows])
    write("names.txt", legend)
    assert "is crow" in pack("l.txt", "--classes", "names.txt").out
    assert packed() == {"train": 12}


def test_two_numbers_with_one_name_stay_two_classes(pack, rows):
    table("l.txt", "", "{p} {k}", rows)
    pack("l.txt", "--classes", "crane,crane,wren")
    assert packed(["crane (0)", "crane (1)", "wren"]) == {"train": 12}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\nimg/0.png,crow\nimg/1.png,lark, sky", "line 3 has 3 cells under 2 headings"),
        ("label,file\ncrow,img/0.png\ncrow,img/3.png\nlark, sky,img/1.png", "line 4 has 3 cells under 2 headings"),
        ("file,age,label\nimg/0.png,1,crow\nimg/1.png,lark", "line 3 has 2 cells under 3 headings"),
        ('file,label\nimg/0.png,crow\nimg/1.png,"lark\nimg/2.png,wren', "line 3 has a broken quote"),
        ('file,label,note\nimg/0.png,crow,"\nimg/1.png,lark,"\nimg/2.png,wren,', "line 2 has a broken quote"),
        (
            "file,label\nimg/0.png,crow\nimg/1.png,lark\nimg/0,wren",
            "line 4: img/0.png is 'wren' here, and 'crow' at l.csv: line 2",
        ),
    ],
)
def test_a_broken_table_is_refused_with_the_lines_number(refusal, rows, text, message):
    write("l.csv", text)
    assert message in refusal("im2rec", "p", "l.csv")


def test_labels_that_all_differ_are_refused_or_else_warned_of(pack, refusal, rows):
    table("l.csv", "file,label", "{p},n{n}", rows)
    assert "12 images have 12 different labels" in refusal("im2rec", "p", "l.csv")
    assert "12 images have 12 different labels" in pack("l.csv", "--task", "classification").err


def test_classes_that_look_like_tags_need_a_task(pack, refusal, rows):
    table("l.csv", "file,label", "{p},{c}|bird", rows)
    assert "give --task multilabel, or --task classification" in refusal("im2rec", "p", "l.csv")
    pack("l.csv", "--task", "classification")
    assert packed([f"{bird}|bird" for bird in BIRDS]) == {"train": 12}


def test_a_repeated_row_is_one_image(pack, rows):
    table("l.csv", "file,label", "{p},{c}\n{p},{c}", rows)
    assert "24 rows for 12 images" in pack("l.csv").out
    assert packed() == {"train": 12}


@pytest.mark.parametrize("name", ["l.csv", "l.txt"])
def test_a_decimal_comma_before_a_path_does_not_divide_the_row(pack, rows, name):
    table(name, "", "{n},5;{p}", rows)
    pack(name, "--task", "regression")
    assert targets() == {n: [n + 0.5] for n in range(12)}


def test_classes_that_are_named_like_splits_are_warned_of(pack, rows):
    write("l.csv", ["file,label", *(f"{row['p']},{['train', 'test'][row['n'] % 2]}" for row in rows)])
    assert "named like splits" in pack("l.csv").err


def test_an_image_in_two_splits_is_warned_of(pack, rows):
    table("l.csv", "file,label", "{p},{c}", rows)
    assert "12 images in two splits" in pack("l.csv", "--val", "l.csv").err


@pytest.mark.parametrize("name", ["l.csv", "l.jsonl", "l.lst", "l.txt"])
def test_every_format_gives_tags(pack, rows, name):
    truth = np.array([[n % 2, n % 3 == 0, n > 8] for n in range(12)], int)
    tags = [[BIRDS[k] for k in np.flatnonzero(row)] for row in truth]
    lines = {
        "l.csv": ["file,tags", *(f"img/{n},{' '.join(tags[n])}" for n in range(12))],
        "l.jsonl": [json.dumps({"file_name": f"img/{n}.png", "labels": tags[n]}) for n in range(12)],
        "l.lst": ["\t".join(map(str, [n, *truth[n] * 1.0, f"img/{n}.png"])) for n in range(12)],
        "l.txt": [" ".join(map(str, [f"img/{n}.png", *truth[n]])) for n in range(12)],
    }
    write(name, lines[name])
    assert "of 3 tags" in pack(name, "--task", "multilabel").out
    assert list(targets().values()) == truth.tolist() and manifest("p")["task"] == "multilabel"


@pytest.mark.parametrize(
    "flags", [["l.csv", "--label-column", "b,a"], ["l.csv", "--label-column", "b", "--label-column", "2"], ["l.lst"]]
)
def test_real_numbers_may_be_negative_fractional_or_large(pack, rows, flags):
    table("l.csv", "file,a,other,b", "{p},-{n}.5,1,{n}e8", rows)
    table("l.lst", "", "{n}\t{n}e8\t-{n}.5\t{p}", rows)
    pack(*flags, "--task", "regression", "--val-fraction", 0.25)
    assert targets() | targets("val") == {n: [n * 1e8, -n - 0.5] for n in range(12)} and len(targets("val")) == 3


def test_a_classifier_refuses_several_labels(refusal, rows):
    table("l.lst", "", "{n}\t{k}\t7\t{p}", rows)
    assert "line 2 has 2 labels, and a classifier takes one" in refusal("im2rec", "p", "l.lst")
