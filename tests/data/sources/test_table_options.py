"""The table reader without a layout: each source packs rightly, or is refused with options that settle it."""

import json
import shlex

import pytest
from sample_tables import workbook
from sets import BIRDS, NUMBERS, TAGS, groups, images, packed, packing, table, tagged, write
from support import TINY, manifest

pack = pytest.fixture(packing, name="pack")


@pytest.fixture
def rows():
    return images("in/img", "x{n}.png", 9)


def test_a_workbook_outranks_folders_of_patients(pack):
    rows = [row for patient in range(3) for row in images(f"in/Images/30{patient}", "s{n}.jpg", 3, 3 * patient)]
    workbook("in/labels.xlsx", a=[["Eyes"], [], ["image_id", "DR_Level"], *([row["s"], row["k"]] for row in rows)])
    write("in/~$labels.xlsx", b"lock")
    pack("in")
    assert packed(NUMBERS) == {"train": 9}


@pytest.mark.parametrize("source", ["in", "in/l.xlsx"])
def test_every_sheet_of_a_workbook_is_read(pack, rows, source):
    cells = [[row["p"], row["k"]] for row in rows]
    header, classes = ["file", "label"], list(enumerate(BIRDS))
    workbook("in/l.xlsx", train=[header, *cells[:6]], test=[header, *cells[6:]], classes=classes, notes=[["by Ann"]])
    pack(source)
    assert packed() == {"train": 6, "test": 3}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.xlsx", b"PK\3\4 cut off"),
        ("l.txt", "crow/x0.png 1\nlark/x1.png 2".encode("utf-16")),
        ("l.dat", b"x0.png=1\nx1.png=2"),
    ],
)
def test_an_unread_file_that_may_hold_labels_is_refused(pack, refusal, name, content):
    images("in", "{c}/x{n}.png", 9)
    write(f"in/{name}", content)
    assert f"--ignore {name}" in refusal("im2rec", "p", "in")
    pack("in", "--ignore", name)
    assert packed() == {"train": 9}


@pytest.mark.parametrize("name", ["l.json", "l.csv"])
def test_nested_names_and_labels_are_refused_with_the_paths_that_read_them(pack, refusal, rows, name):
    entries = [{"photo": {"url": row["p"]}, "votes": [{"name": row["c"]}]} for row in rows]
    lines = ["photo;votes", *(f"{entry['photo']};{entry['votes']}" for entry in entries)]
    write(f"in/{name}", json.dumps(entries) if name == "l.json" else lines)
    assert "give --file-column photo.url" in refusal("im2rec", "p", "in")
    flags = "in", "--file-column", "photo.url", "--label-column"
    assert "holds JSON" in (advice := refusal("im2rec", "p", *flags, "votes"))
    pack(*flags, *shlex.split(advice.rpartition("such as ")[2]))
    assert packed() == {"train": 9}


def test_an_images_rows_are_its_tags(pack, rows):
    table("in/l.csv", "file,tag", "{p},{c}\n{p},sea bird", rows)
    pack("in", *TAGS)
    assert tagged() == {row["n"]: {row["c"], "sea bird"} for row in rows}


@pytest.mark.parametrize(("yes", "no"), [("yes", "no"), ("1", "-1"), ("present", "absent")])
def test_a_column_that_may_say_absent_is_not_passed_over(pack, refusal, rows, yes, no):
    table("in/l.csv", "file,tag,seen", f"{{p}},{{c}},{yes}\n{{p}},owl,{no}", rows)
    assert "Give --present-column seen" in refusal("im2rec", "p", "in", *TAGS)
    pack("in", *TAGS, "--present-column", "seen")
    assert tagged() == {row["n"]: {row["c"]} for row in rows}
    pack("in", *TAGS, "--present-column", "seen", "--unlisted-unknown")
    assert tagged()[0] == {"crow", "?lark", "?wren"}
    pack("in", "--present-column", "seen")
    assert packed() == {"train": 9}


def test_two_tables_of_the_images_need_their_roles(pack, refusal, rows):
    table("in/a.csv", "file,label", "{p},{c}", rows)
    table("in/b.csv", "file,who", "{p},w{k}", rows)
    write("in/c.txt", [f"{row['p']} {row['n'] // 7 * 2 + (row['n'] == 6)}" for row in rows])
    assert "give --label-table a.csv or" in refusal("im2rec", "p", "in")
    pack("in", "--label-table", "a.csv", "--group-table", "in/b.csv", "--split-table", "c.*")
    assert packed() == {"train": 6, "val": 1, "test": 2} and groups() == 3


@pytest.mark.parametrize("flags", [["in"], ["in/l.csv", "--classes", "in/classes.csv"]])
@pytest.mark.parametrize("code", ["{}", "t{}"])
def test_numbered_and_coded_tags_get_their_names(pack, rows, flags, code):
    table("in/l.csv", "file,tags", f"{{p}},{code.format('{k}')} {code.format(3)}", rows)
    write("in/classes.csv", [f"{code.format(k)},{name}" for k, name in enumerate([*BIRDS, "sea bird"])])
    pack(*flags, *TAGS)
    assert tagged() == {row["n"]: {row["c"], "sea bird"} for row in rows}


@pytest.mark.parametrize("ending", ["", ",,,"])
def test_a_tag_may_be_called_train_and_empty_columns_are_none(pack, rows, ending):
    lines = [f"{row['p']},{row['n'] % 2},{int(row['k'] == 0)}{ending}" for row in rows]
    write("in/l.csv", [f"file,car,train{ending}", *lines])
    pack("in", *TAGS)
    assert manifest("p")["classes"] == ["car", "train"] and list(manifest("p")["splits"]) == ["train"]
    assert (tagged()[3], tagged()[2]) == ({"car", "train"}, set())


def test_a_vector_in_a_cell_is_a_column_for_each_tag(pack, rows):
    write("in/l.csv", ["file,labels", *(f'{row["p"]},"[{row["n"] % 2}, 0, {int(row["k"] == 0)}]"' for row in rows)])
    pack("in", *TAGS, "--classes", "a,b,c")
    assert (tagged()[3], tagged()[1], tagged()[2]) == ({"a", "c"}, {"a"}, set())


def test_unknown_tags_pack_train_and_evaluate(pack, cli, refusal, rows):
    write("in/l.csv", ["file,a,b", *(f"{row['p']},{row['k'] - 1},{row['n'] % 2}" for row in rows)])
    assert "give --unknown=-1" in refusal("im2rec", "p", "in", *TAGS)
    assert "Unknown: 6 of 36 labels" in pack("in", *TAGS, "--unknown=-1", "--resize", 16, "--val", "in/l.csv").out
    assert (tagged()[0], tagged()[1], tagged()[2]) == ({"?a"}, {"b"}, {"a"})
    cli("train", *TINY, "--data", "p", "-b", 4, "--mix-up", "--save-dir", "r")
    found = json.loads(cli("evaluate", "r", "--data", "in", "--unknown=-1", "--json").out)
    assert [row["images"] for row in found["tags"]] == [3, 4] and 0 < found["loss"] < 100


@pytest.mark.parametrize(
    "flag", ["label-table", "split-table", "group-table", "name-table", "ignore", "present-column"]
)
def test_an_option_that_matches_nothing_is_refused(refusal, rows, flag):
    table("in/l.csv", "file,label", "{p},{c}", rows)
    assert f"--{flag}" in refusal("im2rec", "p", "in", f"--{flag}", "nothing")


def test_a_heading_that_only_ends_like_a_label_does_not_decide(pack, refusal, rows):
    write("in/l.csv", ["image,quality,DR_grade", *(f"{row['p']},{row['c']},{row['n'] % 2}" for row in rows)])
    assert "give --label-column one of" in refusal("im2rec", "p", "in")


def test_rows_without_a_file_are_dropped_on_request(pack, refusal, rows):
    write(
        "in/l.csv", ["file,label,by", *(f"{name},{row['c']},Ann" for row in rows for name in (row["p"], "", "a.png"))]
    )
    assert "line 3 has no file name; --only-found" in refusal("im2rec", "p", "in")
    assert pack("in", "--only-found").err == ""
    assert packed() == {"train": 9}


def test_a_text_file_for_each_image_may_lie_beside_the_class_names(pack, rows):
    for row in rows:
        write(f"in/img/{row['s']}.txt", str(row["k"]))
    write("in/classes.txt", BIRDS)
    assert "Layout: WebDataset, which stands for --labels-from sidecars --label-table '*.txt'" in pack("in").out
    assert packed() == {"train": 9}


def test_a_layouts_headings_match_in_any_letter_case(pack, rows):
    table("in/l.csv", ",IMAGEID,LABELNAME,CONFIDENCE", "{n},{s},{c},1", rows)
    assert "Layout: Open Images" in pack("in").out
    assert tagged()[1] == {"?crow", "lark", "?wren"}


def test_a_spreadsheet_may_have_dropped_the_leading_zeros(pack):
    rows = [row for patient in range(3) for row in images(f"in/P{patient}", "{n:03}.png", 4, 4 * patient)]
    workbook("in/l.xlsx", a=[["id", "grade"], *([row["n"], row["k"]] for row in rows)])
    pack("in")
    assert packed(NUMBERS) == {"train": 12}


def test_tags_called_train_and_test_are_not_taken_for_splits(pack, refusal, rows):
    write("in/l.csv", ["file,car,,train,test,Unnamed: 5", *(f"{r['p']},1,,{r['n'] % 2},{r['k'] % 2}," for r in rows)])
    assert "--split-column none" in refusal("im2rec", "p", "in", *TAGS)
    pack("in", *TAGS, "--split-column", "none")
    assert manifest("p")["classes"] == ["car", "train", "test"] and tagged()[1] == {"car", "train", "test"}
