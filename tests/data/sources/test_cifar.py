import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import decode_with_mxnet, manifest, read_with_mxnet

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 3072), np.uint8)
LABELS = np.arange(24, dtype=np.uint8) % 3
NAMES = ["zebra", "ant", "mole"]


def write_layout(kind):
    """20 training and 4 test images."""
    folder = Path("outer", kind)
    folder.mkdir(parents=True)
    fine = kind.startswith("100")
    batches = {"train": slice(20), "test": slice(20, 24)}
    if not fine:
        batches = {**{f"data_batch_{n + 1}": slice(4 * n, 4 * n + 4) for n in range(5)}, "test_batch": slice(20, 24)}
    key = "fine_label" if fine else "label"
    for name, part in batches.items():
        if kind.endswith("bin"):
            coarse = [LABELS[part] * 0 + 19] if fine else []
            (folder / f"{name}.bin").write_bytes(np.column_stack([*coarse, LABELS[part], PIXELS[part]]).tobytes())
        else:
            (folder / name).write_bytes(pickle.dumps({"data": PIXELS[part], f"{key}s": LABELS[part].tolist()}, 2))
    if kind.endswith("bin"):
        (folder / ("fine_label_names.txt" if fine else "batches.meta.txt")).write_text("\n".join(NAMES) + "\n\n")
    else:
        (folder / ("meta" if fine else "batches.meta")).write_bytes(pickle.dumps({f"{key}_names": NAMES}, 2))
    return folder


def contents(path):
    return [(label, decode_with_mxnet(image).transpose(2, 0, 1).tobytes()) for label, image in read_with_mxnet(path)]


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("kind", ["10-bin", "10-py", "100-bin", "100-py"])
def test_every_layout_is_packed_losslessly_in_rgb(cli, kind, archived):
    folder = write_layout(kind)
    cli("im2rec", "data/c", shutil.make_archive("c", "gztar", "outer") if archived else folder, "-j", 1)
    expected = list(zip(LABELS, map(bytes, PIXELS), strict=True))
    assert contents("data/c_test.rec") == expected[20:]
    assert (
        sorted(contents("data/c_train.rec")) == sorted(expected[:20]) and contents("data/c_train.rec") != expected[:20]
    )
    described, channels = manifest("data/c"), PIXELS[:20].reshape(20, 3, -1)
    assert (described["classes"], described["image_size"]) == (NAMES, [32, 32])
    assert described["splits"]["train"]["class_counts"] == [7, 7, 6]
    np.testing.assert_allclose(
        [described["mean"], described["std"]], [channels.mean((0, 2)), channels.std((0, 2))], atol=1e-4
    )


def test_the_seed_decides_the_order(cli):
    folder = write_layout("10-bin")
    for prefix, seed in ("a", 1), ("b", 1), ("c", 2):
        cli("im2rec", prefix, folder, "--seed", seed)
    assert contents("a_train.rec") == contents("b_train.rec") != contents("c_train.rec")


def test_a_pickle_cannot_run_code(refusal):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    folder = write_layout("10-py")
    (folder / "data_batch_2").write_bytes(pickle.dumps(Trap()))
    assert "data_batch_2: not a whole CIFAR file: it would run posix.mkdir" in refusal("im2rec", "c", folder)
    assert not Path("sprung").exists()


def test_a_cut_batch_is_refused(refusal):
    folder = write_layout("10-bin")
    os.truncate(folder / "test_batch.bin", 5000)
    assert "test_batch.bin: not a whole CIFAR file" in refusal("im2rec", "c", folder)


def test_a_cut_archive_is_refused(refusal):
    write_layout("10-bin")
    archive = Path(shutil.make_archive("c", "gztar", "outer"))
    os.truncate(archive, 30_000)
    assert "cut-off archive" in refusal("im2rec", "c", archive)


def test_digits_need_no_download_and_can_be_resized(cli):
    assert "1438 train, 359 test images of 10 classes" in cli("im2rec", "d", "digits", "--resize", 12, "-j", 1).out
    assert manifest("d")["image_size"] == [12, 12]
