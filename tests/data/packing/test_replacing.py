"""Packing replaces and deletes nothing but the records that its own manifest lists."""

from pathlib import Path

import pytest
from support import photo, read_with_mxnet, save_photos, write_records

import resattn


@pytest.fixture(autouse=True)
def photos(in_empty_folder):
    save_photos("new/train/cat/a.jpg", "new/train/dog/b.jpg", "new/val/cat/c.jpg")


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "name", ["pets_train.rec", "pets_val.idx", "pets_train.names", "pets_test.rec", "pets.rec", "pets_train.1.rec"]
)
def test_a_file_that_no_manifest_lists_is_neither_replaced_nor_hidden(refusal, name):
    Path(name).write_text("mine")
    for flags in [], ["--dry-run"]:
        assert f"{name}: this file exists, and no manifest" in refusal("im2rec", "pets", "new", *flags)
    with pytest.raises(resattn.DataError, match=name):
        resattn.pack("pets", "new")
    assert files() == {name: b"mine"}


def test_fit_leaves_such_a_file_too(refusal):
    Path("run/data").mkdir(parents=True)
    Path("run/data/new_train.rec").write_text("mine")
    assert "new_train.rec: this file exists" in refusal("fit", "new", "--save-dir", "run")
    assert Path("run/data/new_train.rec").read_text() == "mine"


def test_repacking_replaces_what_the_manifest_lists_and_nothing_beside_it(cli, refusal):
    cli("im2rec", "pets", "new", "-j", 1)
    mine = dict.fromkeys(["pets_test.rec", "pets_val.names", "pets_train.rec.part"], b"cat\ndog\n")
    for name, content in mine.items():
        Path(name).write_bytes(content)
    cli("im2rec", "pets", "new/train", "-j", 1)
    before = files()
    assert before.keys() - mine.keys() == {"pets.json", "pets_train.rec", "pets_train.idx", "pets_train.names"}
    assert "pets_test.rec: this file exists" in refusal("im2rec", "pets", "new/train", "--test", "new/val")
    assert files() == before and mine.items() <= before.items()


@pytest.mark.parametrize("other", ["pets_2019", "pets_2019_train", "pets2", "petshop"])
def test_another_sets_list_selects_nothing(cli, other):
    Path(f"{other}.lst").write_text("0\t0\tcat/a.jpg\n")
    write_records(f"{other}.rec", [photo()], [5])
    before = files()
    assert f"Left alone as another set's: {other}.lst" in cli("im2rec", "pets", "new/train", "-j", 1).out
    assert len(read_with_mxnet("pets_train.rec")) == 2 and before.items() <= files().items()


def test_mxnets_form_replaces_a_file_only_by_the_same_bytes(cli, refusal):
    Path("pets.names").write_text("cat\ndog\n")
    listing, packing = (["im2rec", "pets", "new/train", *flags] for flags in (["--list", "--recursive"], ["-j", 1]))
    for command in listing, packing, listing, packing:
        cli(*command)
    before = files()
    assert before.keys() == {"pets.names", "pets.lst", "pets.rec", "pets.idx"}
    assert "pets.rec: this file exists, and differs from what pets.lst" in refusal(*packing, "--resize", 20)
    assert "pets.lst: this file exists, and the new list differs" in refusal(
        "im2rec", "pets", "new/train/cat", "--list"
    )
    assert files() == before
    Path("pets.lst").write_bytes(before["pets.lst"].splitlines(keepends=True)[0])
    assert "pets.rec: this file exists" in refusal(*packing)
    Path("pets.lst").unlink()
    assert "a new list beside it would not describe it" in refusal(*packing, "--recursive")
    assert files() == {name: content for name, content in before.items() if name != "pets.lst"}
