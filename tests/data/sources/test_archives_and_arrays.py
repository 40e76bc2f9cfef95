"""Archives, arrays and Parquet."""

import gzip
import json
import os
import shutil
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.io import savemat
from sets import BIRDS, NUMBERS, images, names, packed, packing, pixels, records, table, write
from support import decode_with_mxnet, encoded, manifest, read_with_mxnet

from resattn.data.sources import archives

pack = pytest.fixture(packing, name="pack")


def stack(count):
    return np.stack([pixels(n, n % 3) for n in range(count)])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_the_records_of_its_folder(cli, kind):
    images("in/birds/train", "{c}/é{n}.jpg", 40)
    table("in/birds/test/l.csv", "file,label", "{s},{c}", images("in/birds/test", "{n}.png", 3))
    write("in/__MACOSX/birds/train/crow/._0.jpg", b"litter")
    archive = Path(shutil.make_archive("all", kind, "in")).name
    cli("im2rec", "q", "in", "-j", 1)
    cli("im2rec", "p", archive, "-j", 2)
    assert packed() == {"train": 40, "test": 3} and Path("p_train.rec").read_bytes() == Path("q_train.rec").read_bytes()
    assert names("train") == [f"{archive}/{name}" for name in names("train", "q")]
    assert not [
        name for name in os.listdir() if name not in ("in", archive) and name[:2] not in ("p_", "p.", "q_", "q.")
    ]


def test_archives_within_archives_are_folders(pack):
    images("in", "{c}/{n}.png", 9)
    for bird in BIRDS:
        shutil.make_archive(f"inner/{bird}", "gztar", f"in/{bird}")
    pack(shutil.make_archive("all", "zip", "inner"))
    assert packed() == {"train": 9}


@pytest.mark.parametrize("flags", [["in"], ["in/train.csv.gz", "--root", "in/train.zip"]])
def test_a_table_may_lie_beside_an_archive(pack, flags):
    table("l.csv", "id,label", "{n},{c}", images("loose/train", "{n}.png", 9))
    shutil.make_archive("in/train", "zip", "loose")
    write("in/train.csv.gz", gzip.compress(Path("l.csv").read_bytes()))
    pack(*flags)
    assert packed() == {"train": 9}


def test_a_split_may_come_in_numbered_pieces_but_not_twice(pack, refusal):
    for piece in 1, 2:
        images(f"{piece}/train", "{c}/{n}.png", 6, start=6 * piece)
        shutil.make_archive(f"in/train-{piece}", "gztar", str(piece))
    pack("in")
    assert packed() == {"train": 12}
    shutil.copy("in/train-1.tar.gz", "in/train-3.tar.gz")
    assert "both look like the train split" in refusal("im2rec", "p", "in")


def test_a_tars_links_stay_inside_it(pack):
    images("in", "{c}/{n}.png", 9)
    os.link("in/crow/0.png", "in/crow/again.png")
    os.symlink("1.png", "in/lark/near.png")
    os.symlink(os.path.abspath("in/wren/2.png"), "in/wren/far.png")
    assert "far.png: the file is empty" in pack(shutil.make_archive("all", "tar", "in")).err
    assert packed() == {"train": 11}


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_refused(refusal, kind):
    images("in", "{c}/{n}.png", 30)
    archive = shutil.make_archive("all", kind, "in")
    os.truncate(archive, os.path.getsize(archive) // 2048 * 1024)
    assert "a damaged or cut-off archive" in refusal("im2rec", "p", archive)


def test_a_damaged_member_is_skipped(pack):
    with zipfile.ZipFile("all.zip", "w") as archive:
        for row in images("in", "{c}/{n}.png", 9):
            archive.write(f"in/{row['p']}", row["p"])
    write("all.zip", Path("all.zip").read_bytes().replace(b"IDAT", b"IDAX", 1))
    assert "all.zip/crow/0.png: damaged in its archive" in pack("all.zip").err
    assert packed() == {"train": 8}


@pytest.mark.parametrize("name", ["all.zip", "all.tar.gz", "all.npz"])
def test_an_archive_may_expand_only_so_far(refusal, monkeypatch, name):
    monkeypatch.setattr(archives, "FREE_BYTES", 1 << 20)
    write("in/crow/0.png", bytes(4 << 20))
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as zipped, tarfile.open("all.tar.gz", "w:gz") as tar:
        zipped.write("in/crow/0.png")
        tar.add("in")
    np.savez_compressed("all.npz", x=np.zeros((4, 1024, 1024), np.uint8), y=np.arange(4))
    assert f"{name}: it expands past the limit of 100 times its size" in refusal("im2rec", "p", name)


@pytest.mark.parametrize(
    "change",
    [lambda x: x, lambda x: x.transpose(0, 3, 1, 2), np.asfortranarray, lambda x: x / 255, lambda x: x.astype(">i8")],
)
def test_an_npz_is_packed_losslessly_in_any_order_of_axes_and_any_type(pack, change):
    np.savez_compressed(
        "a.npz",
        x_train=change(stack(9)),
        y_train=np.arange(9) % 3,
        x_test=change(stack(3)),
        y_test=[[0], [1], [2]],
        classes=BIRDS,
    )
    images("earlier", "{c}/{n}.png", 6)
    pack("earlier")  # which has names, as arrays do not
    pack("a.npz")
    assert packed() == {"train": 9, "test": 3} and not Path("p_train.names").exists()
    assert np.array_equal([decode_with_mxnet(image) for _, image in read_with_mxnet("p_test.rec")], stack(3))


def test_a_matrix_of_labels_serves_each_kind_of_target(pack):
    np.savez("a.npz", images=stack(9), labels=np.eye(3)[np.arange(9) % 3], ids=np.arange(9))
    pack("a.npz")
    assert packed(NUMBERS) == {"train": 9}
    for task in "multilabel", "regression":
        pack("a.npz", "--task", task)
        assert all(labels == np.eye(3)[shown].tolist() for labels, shown in records("train"))


def test_unclear_arrays_are_refused_until_one_is_chosen(pack, refusal):
    np.savez("a.npz", x=stack(9), coarse_labels=np.arange(9) // 5, fine_labels=np.array(BIRDS * 3))
    assert "Give --label-column" in refusal("im2rec", "p", "a.npz")
    pack("a.npz", "--label-column", "fine")
    assert packed() == {"train": 9}


def test_a_pickled_array_is_not_read(refusal):
    np.savez("b.npz", x=stack(9), y=np.array([{}] * 9))
    assert "no array beside it has 9 labels" in refusal("im2rec", "p", "b.npz")


@pytest.mark.parametrize("source", ["in", "in/X_train.npy", "mat"])
def test_arrays_may_have_a_file_each(pack, source):
    for folder in "in", "mat":
        os.mkdir(folder)
    for split, count in ("train", 9), ("test", 3):
        np.save(f"in/X_{split}.npy", stack(count))
        np.save(f"in/y_{split}.npy", np.arange(count) % 3)
        savemat(f"mat/{split}_8x8.mat", {"X": np.moveaxis(stack(count), 0, -1), "y": np.arange(count)[:, None] % 3})
    pack(source)
    assert packed(NUMBERS) == {"train": 9, "test": 3}


@pytest.mark.parametrize("source", ["in", "in/kana-t10k-labels-idx1-ubyte.gz", "in.zip"])
def test_idx_files_are_found_from_their_folder_or_any_one_of_them(pack, refusal, source):
    grey = stack(9)[:, :, :6, 0]
    for split, count in ("train", 9), ("t10k", 3):
        content = struct.pack(">4I", 2051, count, 8, 6) + grey[:count].tobytes()
        write(f"in/kana-{split}-images-idx3-ubyte", content)
        write(f"in/kana-{split}-images-idx3-ubyte.gz", gzip.compress(content))
        write(
            f"in/kana-{split}-labels-idx1-ubyte.gz",
            gzip.compress(struct.pack(">2I", 2049, count) + bytes([2, 0, 1] * (count // 3))),
        )
    shutil.make_archive("in", "zip", "in")
    assert "9 train, 3 test images of 3 classes" in pack(source).out
    found = [(label, decode_with_mxnet(image)[..., 1].tolist()) for label, image in read_with_mxnet("p_test.rec")]
    assert found == list(zip([2, 0, 1], grey[:3].tolist(), strict=True))
    os.truncate("in/kana-train-images-idx3-ubyte", 100)
    assert "too short for an array of (9, 8, 6)" in refusal("im2rec", "p", "in")


def write_parquet(path, labels, feature):
    """As Hugging Face's `datasets` does. The names run against the alphabet."""
    pictures = [{"bytes": encoded(pixels(n, 2 - n % 3)), "path": None} for n in range(len(labels))]
    about = {"huggingface": json.dumps({"info": {"features": {"image": {"_type": "Image"}, "label": feature}}})}
    os.makedirs(os.path.dirname(path), exist_ok=True)
    pq.write_table(pa.table({"image": pictures, "label": labels}, metadata=about), path, row_group_size=50)


def test_parquet_shards_bring_their_splits_and_names(pack):
    feature = {"names": BIRDS[::-1], "_type": "ClassLabel"}
    write_parquet("in/data/train-00000-of-00002.parquet", [0, 1, 2] * 30, feature)
    write_parquet("in/data/train-00001-of-00002.parquet", [0, 1, 2], feature)
    write_parquet("in/data/validation-00000-of-00001.parquet", [0, 1, 2], feature)
    write_parquet("in/data/test-00000-of-00001.parquet", [-1, -1], feature)
    assert "Left out" in pack("in").out
    assert packed() == {"train": 93, "val": 3}
    assert (manifest("p")["classes"], manifest("p")["ordered"]) == (BIRDS[::-1], False)
    assert names("val")[2] == "data/validation-00000-of-00001.parquet row 2"


def test_parquets_lists_are_tags(pack):
    write_parquet("in/a.parquet", [[0], [1, 0], []] * 2, {"feature": {"names": ["sea bird", "in flight"]}})
    pack("in/a.parquet", "--task", "multilabel")
    assert manifest("p")["classes"] == ["sea bird", "in flight"]
    assert sorted((shown, labels) for labels, shown in records("train"))[::2] == [(0, [0, 0]), (1, [1, 1]), (2, [1, 0])]


def test_a_cut_parquet_file_is_refused(refusal):
    write_parquet("in/a.parquet", [0, 1, 2] * 2, {"names": BIRDS})
    os.truncate("in/a.parquet", 500)
    assert "cut-off Parquet file" in refusal("im2rec", "p", "in")


def test_parquet_may_be_a_table_of_file_names(pack):
    rows = images("in", "{n}.png", 9)
    pq.write_table(
        pa.Table.from_pylist([{"file_name": row["p"], "label": row["c"]} for row in rows]), "in/metadata.parquet"
    )
    pack("in")
    assert packed() == {"train": 9}


def test_parquets_image_column_may_hold_only_paths(pack):
    rows = images(".", "img/{n}.png", 9)
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    column = pa.array([{"bytes": None, "path": row["p"]} for row in rows], kind)
    pq.write_table(pa.table({"image": column, "label": [row["c"] for row in rows]}), "train.parquet")
    pack("train.parquet")
    assert packed() == {"train": 9}


@pytest.mark.parametrize("top", ["PKLot", "BZh"])
def test_a_tar_may_begin_like_another_format(pack, top):
    images(top, "{c}/{n}.png", 9)
    with tarfile.open("all.tar", "w", format=tarfile.GNU_FORMAT) as tar:
        tar.add(top)
    pack("all.tar")
    assert packed() == {"train": 9}


def test_a_tars_class_folder_may_be_a_link(pack, refusal):
    images("in/set", "{c}/{n}.png", 9)
    shutil.move("in/set/crow", "in/.store")
    os.symlink("../.store", "in/set/crow")
    pack(shutil.make_archive("all", "tar", "in"))
    assert packed() == {"train": 9}
    assert "crow links to ../.store, which it lacks" in refusal(
        "im2rec", "p", shutil.make_archive("a", "tar", "in/set")
    )


@pytest.mark.parametrize("has_field", [False, True])
def test_a_zips_names_in_a_code_page_need_the_unicode_path_field(pack, refusal, has_field):
    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):  # noqa: N802
            return self.filename.encode("cp932"), self.flag_bits

    classes = ["ソファ", "ソース", "テーブル"]  # the second byte of ソ is a backslash's
    with zipfile.ZipFile("all.zip", "w") as archive:
        for n in range(9):
            member = Member(name := f"{classes[n % 3]}/{n}.png")
            field = struct.pack("<BI", 1, zlib.crc32(name.encode("cp932"))) + name.encode()
            member.extra = struct.pack("<HH", 0x7075, len(field)) + field if has_field else b""
            archive.writestr(member, encoded(pixels(n, n % 3)))
    if has_field:
        pack("all.zip")
        assert packed(classes) == {"train": 9}
    else:
        assert "encoding other than UTF-8" in refusal("im2rec", "p", "all.zip")
