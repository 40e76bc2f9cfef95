"""Sets that change while they are read, and how a change is told."""

import hashlib
import os
import shutil
import time
from pathlib import Path

import pytest
from numbered_sets import LOADER, flat, numbered, seen, write_numbered, write_with_mxnet
from support import ROOT

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.pipeline import Augmentation
from resattn.data.records import open_file
from resattn.data.records.recordio import RecordFile


@pytest.mark.parametrize("names", [["x_train.rec"], ["x_train.rec", "x_train.1.rec"]], ids=["one", "parts"])
def test_repacking_changes_nothing_for_a_set_that_is_open(names):
    for part, name in enumerate(names):
        write_numbered(name, range(12 * part, 12 * part + 12))
    split = open_dataset("x").split("train")
    before, digest = seen(LOADER.training(split, Augmentation(), 0)), open_dataset("x").split("train").digest()
    for name in names:
        write_numbered(name, range(100, 112), shift=1)
        Path(name).with_suffix(".names").write_text('"new.png"\n' * 12)
    assert seen(LOADER.training(split, Augmentation(), 0)) == before and sorted(before) == numbered(range(len(split)))
    assert split.digest() == digest and " record " in split.name(0)
    for path in Path().glob("x_*"):
        path.unlink()
    assert sorted(seen(LOADER.validation(split))) == sorted(before)


@pytest.mark.parametrize("count", [0, 400], ids=["emptied", "refilled"])
@pytest.mark.parametrize("names", [["x_train"], ["x_train", "x_train.1"]], ids=["one", "parts"])
def test_a_file_overwritten_in_place_is_refused_in_the_middle_of_an_epoch(names, count):
    for name in names:
        write_with_mxnet(name, [(n % 3, flat(n % 3)) for n in range(400)])
        os.utime(f"{name}.rec", (1, 1))
    batches = LOADER.validation(open_dataset("x").split("train"))
    next(batches)
    for name in names:
        write_with_mxnet(name, [((n + 1) % 3, flat(n % 3)) for n in range(count)])
    with pytest.raises(DataError, match=r"x_train(\.1)?\.rec: the file was overwritten"):
        for batch in batches:
            assert all(value == label for value, label in seen([batch]))


def test_a_set_that_is_replaced_while_it_is_opened_is_refused(monkeypatch):
    def open_and_repack(path, of_many):
        file = RecordFile(path, of_many)
        write_numbered(path, range(3), shift=1)
        return file

    write_numbered("x_train.rec", range(3))
    monkeypatch.setattr("resattn.data.dataset.RecordFile", open_and_repack)
    with pytest.raises(DataError, match="packed anew"):
        open_dataset("x")


def digest(prefix):
    return open_dataset(prefix).split("train").digest()


@pytest.fixture
def first_digest(monkeypatch):
    """Of the set x, which has a copy y. The cache of digests is empty before it."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    monkeypatch.setattr(open_file, "_CLOCK_TICK", -1)
    write_numbered("x_train.rec", range(200))
    for ending in "rec", "idx":
        shutil.copy(f"x_train.{ending}", f"y_train.{ending}")
    return digest("x")


def test_a_copy_has_the_same_digest(first_digest):
    assert digest("y") == first_digest


def test_each_subset_has_a_digest_of_its_own(first_digest):
    assert len({first_digest, *(split.digest() for split in open_dataset("x").for_training())}) == 3


def test_the_digest_is_remembered(first_digest):
    (entry,) = Path("cache/resattn/digests").iterdir()
    assert entry.read_text() == hashlib.sha256(Path("x_train.rec").read_bytes()).hexdigest()
    entry.write_text("0" * 64)
    assert digest("x") != first_digest


def test_the_digest_sees_one_pixel_that_the_fingerprint_misses(first_digest):
    digest("y")  # so that the cache has it
    status = os.stat("y_train.rec")
    time.sleep(0.02)  # past a tick of the file system's clock
    with open("y_train.rec", "r+b") as file:
        file.seek(open_dataset("y").split("train").files[0].offsets[2] - 4)
        file.write(b"\x09")
    os.utime("y_train.rec", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert open_dataset("y").split("train").fingerprint() == open_dataset("x").split("train").fingerprint()
    assert digest("y") != first_digest


def test_the_digest_needs_no_cache(first_digest, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("x_train.idx"))  # in which no folder can be made
    assert digest("x") == first_digest


def test_fingerprints_are_those_that_stored_checkpoints_hold():
    stored = (ROOT / "tests/stored/format-1/run/last/checkpoint.json").read_text()
    assert all(
        split.fingerprint() in stored for split in open_dataset(ROOT / "tests/stored/format-1/shapes").for_training()
    )
