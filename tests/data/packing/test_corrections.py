"""`--corrections`: `audit`'s CSV, as people and spreadsheets edit it."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import TINY, save_photos, write_shapes

import resattn
from resattn.data.dataset import open_dataset
from resattn.plots.tables import as_csv

HEADER = "file,split,findings,label,prediction,loss,copy_of"
FILES = ["cat/a.png", "cat/b.png", "cat/=é.png", "dog/c.png", "dog/d.png", "007/e.png"]
AS_FOUND = {file: file.partition("/")[0] for file in FILES}


@pytest.fixture
def pets():
    save_photos(*(f"pets/{file}" for file in FILES))


def packed(source, *texts, **options):
    """Each image's class or values, after a file of corrections for each text."""
    paths = [Path(f"fixes{number}.csv") for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode("utf-8-sig"))
    resattn.pack("set", source, corrections=paths, num_thread=1, **options)
    dataset = open_dataset("set")
    return {
        split.name(at): label.tolist() if label.ndim else dataset.classes[label]
        for split in dataset.splits.values()
        for at, label in enumerate(split.labels)
    }


def without(labels, *files):
    return {file: label for file, label in labels.items() if file not in files}


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\ncat/a.png,train,label,dog,dog,3.5,\ndog/c.png,train,outlier,drop,dog,0.1,\n007/e.png,,,007,,,\n",
        "Checked on Monday;;\r\n\r\nLabel;File;\r\nDog ;cat/a.png;\r\ndrop;dog/c.png;\r\n7;007/e.png;\r\n;;\r\n",
        'file\tlabel\tnote\n"cat/a.png"\t"dog"\tsure\ndog/c.png\tDROP\t\ncat/b.png\tcat\t\n',
    ],
)
def test_a_changed_label_relabels_and_drop_drops(pets, capsys, text):
    before = {path: path.read_bytes() for path in Path("pets").rglob("*.png")}
    assert packed("pets", text) == without(AS_FOUND, "dog/c.png") | {"cat/a.png": "dog"}
    assert "fixes0.csv relabels 1 image and drops 1" in capsys.readouterr().out
    assert before == {path: path.read_bytes() for path in Path("pets").rglob("*.*")}


def test_a_later_file_wins_but_brings_back_no_dropped_image(pets):
    found = packed(
        "pets", "file,label\ncat/a.png,dog\ndog/c.png,drop\ncat/b.png,dog", "file,label\ncat/a.png,007\ndog/c.png,cat"
    )
    assert found == without(AS_FOUND, "dog/c.png") | {"cat/a.png": "007", "cat/b.png": "dog"}


def test_a_names_accents_may_stand_apart_from_their_letters(pets):
    assert packed("pets", "file,label\ncat/=e\u0301.png,dog") == AS_FOUND | {"cat/=é.png": "dog"}


def test_a_missing_image_is_named(pets, capsys):
    assert packed("pets", "file,label\ncat/a.png,dog\ngone.png,cat") == AS_FOUND | {"cat/a.png": "dog"}
    assert "1 file not in the source (gone.png)" in capsys.readouterr().err


def test_the_split_tells_apart_an_image_that_is_listed_twice():
    save_photos("a.png", "b.png", "=c.png")
    Path("t.csv").write_text("file,split,label\na.png,train,drop\nb.png,train,-x\na.png,val,drop\n=c.png,val,drop")
    packed("t.csv", "file,split,label\na.png,train,drop\na.png,val,(drop)\n'=c.png,val,'-x")
    splits = open_dataset("set").splits
    assert (len(splits["train"]), len(splits["val"]), splits["val"].labels.tolist()) == (2, 1, [0])


def test_tags_are_replaced_and_unknown_ones_stay_unknown():
    save_photos("a.png", "b.png", "c.png", "d.png", "e.png")
    Path("t.csv").write_text("file,sun,sea,sand\na.png,1,0,?\nb.png,0,1,?\nc.png,1,1,0\nd.png,0,0,1\ne.png,1,0,?")
    text = 'file,label\na.png,"sea, Sand"\nb.png,sun\nc.png,\nd.png,drop\ne.png,sun'
    expected = {"a.png": [0, 1, 1], "b.png": [1, 0, -1], "c.png": [0, 0, 0], "e.png": [1, 0, -1]}
    assert packed("t.csv", text, task="multilabel") == expected


def test_numbers_are_replaced_and_one_that_was_only_rounded_is_kept():
    save_photos("a.png", "b.png", "c.png", "d.png")
    Path("t.csv").write_text("file,x,y\na.png,1.2345678,1234567\nb.png,2,1234567\nc.png,3,5\nd.png,4,6")
    text = "file;label\na.png;1,23457|1.23E+06\nb.png;2,5|1234570\nc.png;-3|2e3\nd.png;drop"
    expected = {"a.png": [np.float32(1.2345678), 1234567], "b.png": [2.5, 1234567], "c.png": [-3, 2000]}
    assert packed("t.csv", text, task="regression") == expected


@pytest.mark.parametrize(
    ("label", "cause"), [("1", "has 1 number, and the set has 2"), ("1|x", "has 'x' for y"), ("1,250|1", "is that")]
)
def test_unclear_numbers_are_refused(label, cause):
    save_photos("a.png", "b.png")
    Path("t.csv").write_text("file,x,y\na.png,1.2345678,1234567\nb.png,3,5")
    with pytest.raises(resattn.DataError, match=f"fixes0.csv: line 2 .*{cause}"):
        packed("t.csv", f"file;label\na.png;{label}", task="regression")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\ncat/a.png,dogg", "fixes0.csv: line 2 has 'dogg', which is no class of the set; did you mean dog"),
        ("file,label\ncat/a.png,dog\ncat/a.png,drop", "line 3 corrects cat/a.png otherwise than fixes0.csv: line 2"),
        ("file,label\nother/a.png,dog", "pets has none of its files, such as other/a.png"),
        ("file,label\ncat/a.png,\ncat/b.png,cat", "line 2 has no label; write `drop`"),
        (f"{HEADER}\ncat/a.png,train", "line 2 ends before its label"),
        ("file,label\ncat/a.png,dog,cat", "line 2 has more cells than the header"),
        ("name,class\ncat/a.png,dog", "it has no columns `file` and `label`"),
        ("file,label\n" + "\n".join(f"{file},drop" for file in FILES), "drops every image of the train split"),
    ],
)
def test_a_doubtful_file_is_refused_before_anything_is_written(pets, text, message):
    with pytest.raises(resattn.DataError, match=message):
        packed("pets", text)
    assert not list(Path().glob("set*.rec"))


def test_the_file_must_exist_outside_a_source_whose_images_have_names(pets, cli):
    def refusal(source, path):
        return cli("im2rec", "set", source, "--corrections", path, status=2).err

    Path("pets/notes").write_text("file,label\ncat/a.png,dog")
    assert "absent.csv: No such file" in refusal("pets", "absent.csv")
    assert "move it out" in refusal("pets", "pets/notes")
    assert "have no file names" in refusal("digits", "pets/notes")


def test_fit_takes_the_csv_that_audit_wrote(cli, shapes, monkeypatch, tmp_path):
    monkeypatch.setattr("resattn.training.probes.features.cache_folder", lambda: tmp_path / "cache")
    cli("train", *TINY, "--data", shapes, "--save-dir", "backbone")
    write_shapes(Path("photos"), [20, 20, 20], seed=4)
    Path("photos/0/1.png").rename("photos/2/wrong.png")
    cli("fit", "photos", "--init-from", "backbone", "--save-dir", "first")
    cli("audit", "first", "--init-from", "backbone", "--csv", "suspects.csv")
    rows = list(csv.DictReader(Path("suspects.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0]["file"] == "2/wrong.png"
    rows[0]["label"] = rows[0]["prediction"]
    with open("suspects.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([rows[0].keys(), *(row.values() for row in rows)])
    printed = cli("fit", "photos", "--init-from", "backbone", "--save-dir", "second", "--corrections", "suspects.csv")
    assert "relabels 1 image and drops 0" in printed.out and "0 (20), 1 (20), 2 (20)" in printed.out


@pytest.mark.parametrize("spelling", ["{}.png", "./{}.png", "{}", "{}.PNG", "/home/ann/photos/{}.png"])
def test_an_image_may_be_spelt_as_in_the_label_table(spelling):
    save_photos("photos/x/a.png", "photos/y/x/a.png", "photos/y/b.png")
    first, second, third = map(spelling.format, ["x/a", "y/x/a", "y/b"])
    Path("t.csv").write_text(f"file,label\n{first},cat\n{second},cat\n{third},dog")
    found = packed("t.csv", f"file,label\n{first},dog", root="photos")
    assert found == {"photos/x/a.png": "dog", "photos/y/x/a.png": "cat", "photos/y/b.png": "dog"}
    with pytest.raises(resattn.DataError, match="line 2 has a.png, which may be photos/x/a.png or photos/y/x/a.png"):
        packed("t.csv", "file,label\na.png,dog", root="photos")


@pytest.mark.parametrize("name", ["cat/two\nlines.png", 'cat/a.png\r\n"b",c.png'])
def test_a_name_may_hold_a_line_break(pets, name):
    save_photos(f"pets/{name}")
    text = as_csv(["file", "label", "copy_of"], [[name, "dog", ""], ["cat/b.png", "drop", name]])
    assert packed("pets", text) == without(AS_FOUND, "cat/b.png") | {name: "dog"}
