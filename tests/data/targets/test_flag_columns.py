"""A column for each class or tag."""

import pytest
from sample_tables import labelled, workbook
from sets import BIRDS, TAGS, images, packed, packing, tagged

pack = pytest.fixture(packing, name="pack")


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
