import tempfile
from pathlib import Path

import mxnet as mx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import photo, write_records

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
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
