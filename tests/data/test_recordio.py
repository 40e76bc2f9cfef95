import json
import tempfile
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from support import encoded, manifest, photo, read_with_mxnet, save_photos, write_records, write_shapes

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.records.manifest import FORMAT
from resattn.data.records.recordio import MAGIC, RecordFile

payloads = st.lists(st.sampled_from([MAGIC, b"a", b"abcd", b"\0\0"]), max_size=8).map(b"".join)


@given(st.lists(payloads, min_size=1, max_size=5))
def test_our_files_are_mxnets_byte_for_byte_also_with_the_magic_word_inside(contents):
    with tempfile.TemporaryDirectory() as folder:
        write_records(f"{folder}/ours.rec", contents, range(len(contents)))
        theirs = mx.recordio.MXIndexedRecordIO(f"{folder}/theirs.idx", f"{folder}/theirs.rec", "w")
        for key, content in enumerate(contents):
            theirs.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, key, key, 0), content))
        theirs.close()
        for ending in "rec", "idx":
            assert Path(folder, f"ours.{ending}").read_bytes() == Path(folder, f"theirs.{ending}").read_bytes()
        file = RecordFile(Path(folder, "theirs.rec"))
        assert [file.image(n) for n in range(len(file))] == contents
        assert file.labels.tolist() == list(range(len(contents)))


@pytest.fixture
def pair():
    write_records("x_train.rec", [photo(seed=n) for n in range(6)], [0, 1, 2] * 2)
    return Path("x_train.rec"), Path("x_train.idx")


def offsets(index):
    return [int(line.split()[1]) for line in index.read_text().splitlines()]


@pytest.mark.parametrize(("record", "into"), [(5, 0), (5, 3), (5, 100), (2, 50)])
def test_a_cut_file_is_refused_with_the_record(pair, record, into):
    pair[0].write_bytes(pair[0].read_bytes()[: offsets(pair[1])[record] + into])
    with pytest.raises(DataError, match=rf"x_train.rec: the file is cut off in record {record}"):
        open_dataset("x")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-1], "wrong after record 4"),
        (lambda lines: lines[:2] + lines[3:], "wrong after record 1"),
        (lambda lines: lines[1:], "leaves out record 0"),
        (lambda lines: [*lines, lines[3]], "wrong after record 3"),
        (lambda lines: [*lines[:3], "3\t12345678", *lines[4:]], "wrong after record 2"),
        (lambda lines: [*lines, "6\t12345678"], "cut off in record 6"),
        (lambda lines: [*lines[:3], "x" + lines[3], *lines[4:]], "line 4 is not a numeric key"),
        (lambda lines: [], "lists no records"),
    ],
)
def test_a_wrong_index_is_refused_and_can_be_rebuilt(pair, cli, change, message):
    right = pair[1].read_text()
    pair[1].write_text("\n".join(change(right.splitlines())))
    with pytest.raises(DataError, match=message):
        open_dataset("x")
    cli("check", "x", "--rebuild-index")
    assert pair[1].read_text() == right


@pytest.mark.parametrize("label", [-1, 0.5, float("nan"), 3])
def test_a_label_out_of_range_is_refused_with_the_record(pair, label):
    write_records("x_val.rec", [photo()] * 2, [0, label])
    with pytest.raises(DataError, match="x_val.rec: record 1 has the label"):
        open_dataset("x")


def test_missing_data_names_the_command_to_run(refusal):
    assert "`python tools/im2rec.py data/cifar10 cifar10`" in refusal("train")


def test_a_lone_pair_holds_out_a_tenth_of_each_class():
    write_records("lone.rec", [photo(8, 8, seed) for seed in range(60)], [0] * 40 + [1] * 20)
    training, validation = open_dataset("lone.rec").for_training()
    assert np.bincount(training.labels).tolist() == [36, 18]
    assert np.bincount(validation.labels).tolist() == [4, 2]


def test_val_is_preferred_to_test(pair):
    write_records("x_test.rec", [photo()] * 2, [0, 1])
    write_records("x_val.rec", [photo()] * 3, [0, 1, 2])
    assert len(open_dataset("x").for_training()[1]) == 3


def test_a_renamed_set_opens_and_a_newer_manifest_is_refused(cli):
    write_shapes(Path("images"), [2, 2], seed=0)
    cli("im2rec", "old", "images")
    for path in Path().glob("old*"):
        path.rename(path.name.replace("old", "new"))
    assert len(open_dataset("new").split("train")) == len(read_with_mxnet("new_train.rec")) == 4
    Path("new.json").write_text(json.dumps(manifest("new") | {"format": FORMAT + 1}))
    with pytest.raises(DataError, match="newer"):
        open_dataset("new")


def test_check_finds_damage_duplicates_and_leaks(cli):
    cut = encoded(photo(seed=9), "JPEG")[:-200]
    write_records("x_train.rec", [photo(seed=0), photo(seed=1), encoded(photo(seed=0), "BMP"), cut], [0, 1, 0, 1])
    write_records("x_val.rec", [photo(seed=1), photo(40, 30, seed=5)], [1, 0])
    report = " ".join(cli("check", "x", status=2).out.split())
    assert "class train val 0 2 1 1 1 1 all 3 2" in report
    assert "96 x 72 (4), 40 x 30 (1)" in report
    assert "Faults: 1 x_train.rec: record 3: damaged image" in report
    assert "Duplicates: 1 x_train.rec record 0 = x_train.rec record 2" in report
    assert "Shared with training: 1 x_train.rec record 1 = x_val.rec record 0" in report
    assert Path("contact-sheet.png").stat().st_size > 1000


def test_check_notes_turned_photos_and_names_files_that_are_no_utf8(cli):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_records("x_train.rec", [encoded(photo(), "JPEG", exif=exif), photo(), photo()], [0, 1, 1])
    Path("x_train.names").write_text('"turned.jpg"\n"caf\\udce9.png"\n"twin.png"\n')
    report = cli("check", "x").out
    assert "im2rec converts once): 1\n  turned.jpg (x_train.rec record 0)\n" in report
    assert "caf\\xe9.png (x_train.rec record 1) = twin.png (x_train.rec record 2)" in report


def test_check_shows_a_class_whose_name_is_no_utf8(cli):
    """Sets that were packed earlier hold such a name as it came."""
    save_photos("images/cafe/a.png", "images/tea/b.png", "images/tea/c.png")
    cli("im2rec", "x", "images", "-j", 1)
    Path("x.json").write_text(Path("x.json").read_text().replace('"cafe"', '"caf\\udce9"'))
    assert cli("check", "x").out.splitlines()[1].split() == ["caf\\xe9", "1"] and Path("contact-sheet.png").exists()
