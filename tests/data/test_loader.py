"""Sets in parts, their labels, and images that cannot be decoded."""

import os
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numbered_sets import LOADER, flat, numbered, seen, write_numbered, write_with_mxnet
from support import encoded, write_records

from resattn.base.errors import DataError
from resattn.data.dataset import open_dataset
from resattn.data.pipeline import Augmentation
from resattn.data.records import open_file
from resattn.data.records.recordio import RecordFile


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("names", [("x_train", "x_train.1", "x_train.2"), ("x_0", "x_1", "x_2")], ids=["ours", "mxnet"])
def test_parts_with_records_of_one_size_give_every_image_once(names, size):
    for name, values in zip(names, (range(11), range(11, 22), range(22, 24)), strict=True):
        write_numbered(f"{name}.rec", values)
    split, loaders = open_dataset("x").split("train"), [replace(LOADER, rank=n, size=size) for n in range(size)]
    assert sorted(pair for each in loaders for pair in seen(each.validation(split))) == numbered(range(24))
    shares = [seen(each.training(split, Augmentation(), 1)) for each in loaders]
    assert sorted(sum(shares, [])) == numbered(range(24))
    assert seen(loaders[-1].training(split, Augmentation(), 1, first=1)) == shares[-1][4:]
    assert seen(loaders[-1].training(split, Augmentation(), 2)) != shares[-1]


def test_more_parts_than_descriptors_are_read_and_a_replaced_one_is_noticed():
    limits, allowed = resource.getrlimit(resource.RLIMIT_NOFILE), max(map(int, os.listdir("/proc/self/fd"))) * 2 + 60
    for n in range(allowed):
        write_with_mxnet(f"x_{n}", [(n % 3, flat(n % 255))])
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, limits[1]))
    try:
        split = open_dataset("x").split("train")
        assert sorted(seen(LOADER.validation(split))) == sorted(numbered(n % 255 for n in range(allowed)))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    write_numbered(split.files[-1].path, [7], shift=1)
    with pytest.raises(DataError, match="overwritten while it was being read"):
        seen(LOADER.validation(split))


@pytest.mark.parametrize("is_sorted", [False, True], ids=["dali's reader", "our feed"])
@pytest.mark.parametrize(
    "bad",
    [b"", b"GIF89a and no more", flat(1, "PNG")[:50], encoded(np.ones((4, 4), np.float32), "TIFF")],
    ids=["empty", "no gif", "cut", "for pillow alone"],
)
def test_check_and_training_name_the_same_undecodable_file(cli, bad, is_sorted):
    labels = [n // 20 if is_sorted else n % 2 for n in range(40)]
    write_records("x_train.rec", [bad if n == 29 else flat(n) for n in range(40)], labels)
    Path("x_train.names").write_text("".join(f'"{n}.png"\n' for n in range(40)))
    assert "Faults: 1\n  x_train.rec: record 29 (29.png): " in cli("check", "x", "-o", "c.svg", status=2).out
    with pytest.raises(DataError, match=r"x_train.rec: record 29 \(29.png\): "):
        seen(LOADER.training(open_dataset("x").split("train"), Augmentation(), 0))


def test_labels_are_gathered_across_windows(monkeypatch):
    monkeypatch.setattr(open_file, "_WINDOW", 5000)
    rows = np.random.default_rng(0).random((300, 3), np.float32)
    write_with_mxnet("x", [(row, bytes(n * 37 % 7000)) for n, row in enumerate(rows, 1)])
    assert np.array_equal(RecordFile(Path("x.rec")).values, rows)
