"""Tables whose columns can be read in more than one way: tags or classes, one-hot marks, several images in a row."""

import json
import re
import shlex

import pytest
from sets import BIRDS, TAGS, groups, images, packed, packing, table, tagged, write
from support import manifest
from test_table_options import workbook

pack = pytest.fixture(packing, name="pack")
PLANTS = [
    f"{plant} {state}" for plant in ("Tomato", "Potato", "Pea") for state in ("early blight", "late blight", "well")
]
CARDS = ["joker", *(f"{rank} of {suit}" for rank in ("ace", "two", "ten") for suit in ("clubs", "hearts", "spades"))]


def labelled(heading, cells):
    rows = images("in/img", "x{n}.png", 2 * len(cells))
    write("in/l.csv", [f"image_name,{heading}", *(f"{row['s']},{cells[row['n'] // 2]}" for row in rows)])


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("label", ["clear forest road", "clear forest river", "clear forest river road", "cloudy"]),
        ("label", ["sea sun", "sun boat", "boat sea"]),
        ("tags", ["beach sunset", "city night people", "sunset hill"]),
        ("label", ["3 17", "5 8 21"]),
    ],
)
def test_combinations_of_words_need_a_task(pack, refusal, heading, cells):
    labelled(heading, cells)
    assert "give --task multilabel, or --task classification" in refusal("im2rec", "p", "in")
    pack("in", *TAGS)
    assert tagged()[0] == set(cells[0].split())
    pack("in", "--task", "classification")
    assert manifest("p")["classes"] == sorted(cells)


@pytest.mark.parametrize(
    "classes",
    [PLANTS, CARDS, ["golden retriever", "pit bull", "bull terrier"], ["mild", "very mild", "bad", "very bad"]],
)
def test_class_names_may_share_words(pack, classes):
    labelled("label", classes)
    pack("in")
    assert manifest("p")["classes"] == sorted(classes)


def test_folders_are_classes_whatever_their_words(pack):
    images("in", "{c}/{n}.png", 6, classes=["sea", "sun", "sea sun"])
    pack("in")
    assert packed(["sea", "sun", "sea sun"]) == {"train": 6}


@pytest.fixture
def patients():
    images("in/img", "{n}_right.png", 5)
    rows = images("in/img", "{n}_left.png", 6)
    return [{**row, "r": f"{row['n']}_right.png" if row["n"] < 5 else ""} for row in rows]


@pytest.mark.parametrize("flags", ["Left,Right", "Right --file-column Left", "2,3"])
def test_a_row_may_have_several_images_which_are_a_group(pack, patients, flags):
    table("in/labels.csv", "ID,Left,Right,label", "{n},{p},{r},{c}", patients)
    pack("in", "--file-column", *flags.split())
    assert packed() == {"train": 11} and groups() == 6
    pack("in", "--file-column", *flags.split(), "--group-column", "label")
    assert groups() == 3


def test_several_images_may_be_nested_and_share_tags(pack, patients):
    entries = [{"id": row["n"], "l": row["p"], "eye": {"r": row["r"]}, "a": row["n"] % 2, "b": 1} for row in patients]
    write("in/l.json", json.dumps(entries))
    pack("in", "--file-column", "l,eye.r", "--label-column", "a,b", *TAGS)
    assert manifest("p")["splits"]["train"]["count"] == 11 and groups() == 6
    table("in/l.csv", "ID,Left,Right,a,b", "{n},{p},{r},1,0", patients)
    pack("in/l.csv", "--file-column", "Left,Right", *TAGS)
    assert manifest("p")["classes"] == ["a", "b"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --file-column one of 'image', 'Right', or several"),
        ("--file-column ID", "the column 'ID' names no image; try --file-column 'image' or 'Right'"),
        ("--file-column image,ID", "the column 'ID' names no image"),
        ("--file-column image,Rihgt", "no single column is called 'Rihgt'"),
    ],
)
def test_a_second_column_of_images_is_not_passed_over(refusal, patients, flags, message):
    table("in/l.csv", "ID,image,Right,label", "{n},{p},{r},{c}", patients)
    assert message in refusal("im2rec", "p", "in", *flags.split())


def test_columns_of_masks_or_of_the_same_files_are_no_rivals(pack):
    images("in/masks", "m{n}.png", 6)
    table("in/l.csv", "name,where,mask,label", "{p},img/{p},m{n}.png,{c}", images("in/img", "x{n}.png", 6))
    pack("in")
    assert packed() == {"train": 6}


def test_a_row_number_called_id_does_not_outrank_the_images_numbers(refusal):
    write("in/l.csv", ["id,photo,label", *(f"{5 - r['n']},{r['n']},{r['c']}" for r in images("in/img", "{n}.png", 6))])
    assert "give --file-column one of 'id', 'photo'" in refusal("im2rec", "p", "in")


@pytest.mark.parametrize("mark", ["X", "x", "✓", 1])
def test_one_hot_columns_may_hold_marks(pack, refusal, mark):
    rows = [[row["p"], *(mark if k == row["k"] else None for k in range(3))] for row in images("in/img", "x{n}.png", 6)]
    workbook("in/l.xlsx", a=[["file", *BIRDS], *rows])
    pack("in")
    assert packed() == {"train": 6}
    assert "row 3 is empty where others have" in refusal("im2rec", "p", "in", "--label-column", "crow")
    pack("in", "--label-column", "crow", *TAGS)
    assert (tagged()[0], tagged()[1]) == ({"crow"}, set())


def test_a_row_in_no_one_hot_column_needs_the_columns_named(pack, refusal):
    labelled("a,b", ["1,0", "0,1"] * 3 + ["0,0"])
    assert "one-hot columns" in refusal("im2rec", "p", "in")
    assert "2 unlabelled rows" in pack("in", "--label-column", "a,b").out


def test_a_stray_cell_in_one_hot_columns_is_named(refusal):
    labelled("a,b", ["X,", ",X", "maybe,"])
    assert "line 6 has 'maybe'" in refusal("im2rec", "p", "in", "--label-column", "a,b")


def test_a_tags_column_is_not_dropped_for_its_other_values(refusal):
    labelled("a,b,c", ["1,0,2", "0,1,2", "1,1,0"])
    assert "has '2' for the tag 'c'" in refusal("im2rec", "p", "in", *TAGS)


def test_an_offered_heading_can_be_pasted_back(pack, refusal):
    table("in/l.csv", 'file,"Bird,\nas seen",size', "{p},{c},{k}", images("in/img", "x{n}.png", 6))
    pack("in", "--label-column", *shlex.split(re.search("one of ('.*?')", refusal("im2rec", "p", "in"))[1]))
    assert packed() == {"train": 6}


def test_columns_without_headings_are_shown_by_a_value_or_not_at_all(pack, refusal):
    rows = images("in/img", "x{n}.png", 6)
    table("in/l.csv", "", "{p},{c},{k}", rows)
    assert "one of 2 (such as 'crow'), 3 (such as '0')" in refusal("im2rec", "p", "in")
    table("in/l.csv", ",file,label", "{n},{p},{c}", rows)
    assert "and not" not in pack("in").out
