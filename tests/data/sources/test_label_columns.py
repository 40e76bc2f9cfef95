"""Tables whose columns can be read in more than one way: several images in a row, and unclear headings."""

import json
import re
import shlex

import pytest
from sets import TAGS, groups, images, packed, packing, table, write
from support import manifest

pack = pytest.fixture(packing, name="pack")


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


def test_an_offered_heading_can_be_pasted_back(pack, refusal):
    table("in/l.csv", 'file,"Bird,\nas seen",size', "{p},{c},{k}", images("in/img", "x{n}.png", 6))
    pack("in", "--label-column", *shlex.split(re.search("one of ('.*?')", refusal("im2rec", "p", "in"))[1]))
    assert packed() == {"train": 6}


def test_columns_without_headings_are_offered_with_a_value(refusal):
    table("in/l.csv", "", "{p},{c},{k}", images("in/img", "x{n}.png", 6))
    assert "one of 2 (such as 'crow'), 3 (such as '0')" in refusal("im2rec", "p", "in")


def test_an_unused_column_without_a_heading_is_not_mentioned(pack):
    table("in/l.csv", ",file,label", "{n},{p},{c}", images("in/img", "x{n}.png", 6))
    assert "and not" not in pack("in").out
