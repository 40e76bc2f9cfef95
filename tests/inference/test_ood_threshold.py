"""`resattn threshold`: which images set it, and which weights it belongs to."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from shared_runs import KINDS
from support import PLAIN, TINY

import resattn

pytestmark = pytest.mark.usefixtures("own_feature_cache")


def rows_of(cli, *arguments):
    return json.loads(cli("predict", *arguments, "--format", "json").out)


def pixels_of(files):
    return np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) for file in files])


def test_a_run_without_a_threshold_claims_nothing(cli, plain_run, new_images):
    model, image = resattn.load(plain_run()), new_images / "stripes/0.png"
    assert [row["unknown"] for row in rows_of(cli, "run", image)] == [None]
    assert cli("predict", "run", image, "-k", 1, "--format", "csv").out.rstrip().endswith(",")
    assert cli("predict", "run", image, "-k", 1).out.split()[4::5] == ["unknown", "-"]
    assert json.loads(cli("evaluate", "run", "--json").out)["unknown"] is None
    with pytest.raises(resattn.EngineError, match="no threshold for unknown images"):
        model.unknown(image)
    model.export("m.onnx")
    assert len(onnxruntime.InferenceSession("m.onnx").get_outputs()) == 1


@pytest.mark.learns
@pytest.mark.parametrize("kind", KINDS)
def test_any_run_gets_a_threshold_and_every_way_to_predict_agrees(cli, plain_run, new_images, kind):
    before = {path: path.read_bytes() for path in plain_run(kind).rglob("*") if path.is_file()}
    files = [*sorted((new_images / "stripes").iterdir()), *sorted((new_images / "new").rglob("*.png"))]
    plain = resattn.load("run").predict(files)
    assert "20% of images like the 31 that set it" in cli("threshold", "run", "--unknown-fraction", 0.2).out
    assert all(path.read_bytes() == content for path, content in before.items())
    (added,) = (path for path in Path("run").rglob("*") if path.is_file() and path not in before)
    assert added.parent == Path("run")

    model = resattn.load("run")
    flags = model.unknown(files)
    assert flags.dtype == bool and flags[:10].all()
    assert 0.05 < flags[10:].mean() < 0.4  # 31 images fix a fifth to within a standard deviation of 0.07
    np.testing.assert_array_equal(model.predict(files), plain)
    assert [row["unknown"] for row in rows_of(cli, "run", *files)] == flags.tolist()
    table = csv.DictReader(cli("predict", "run", *files, "--format", "csv").out.splitlines())
    assert list({row["file"]: json.loads(row["unknown"]) for row in table}.values()) == flags.tolist()
    assert model.evaluate().unknown.sum() == model.evaluate(tta=True).unknown.sum() == 4  # so few aim at 13.6%

    model.export("m.onnx")
    outputs, unknown = onnxruntime.InferenceSession("m.onnx").run(None, {"data": pixels_of(files)})
    np.testing.assert_allclose(outputs, plain, atol=1e-3)
    np.testing.assert_array_equal(unknown, flags)


def test_too_few_held_out_images_are_refused(refusal, plain_run):
    plain_run()
    assert "it has 0 independent held-out images, and flagging 5% takes 19" in refusal(
        "threshold", "run", "--split", "train"
    )
    assert "31 independent held-out images, and flagging 1% takes 99" in refusal(
        "threshold", "run", "--unknown-fraction", 0.01
    )
    assert not list(Path("run").glob("unknown*"))


def test_the_threshold_comes_only_from_images_that_the_net_never_saw(cli, plain_run, shapes, new_images):
    plain_run()
    shutil.copytree(new_images / "new", "mixed")
    shutil.copytree(new_images / "stripes", "mixed/stripes")
    for file in (shapes.parent / "images/train/0").iterdir():
        shutil.copy(file, f"mixed/0/seen-{file.name}")
    assert "like the 210 that set it" in cli("threshold", "run", "--data", "mixed").out
    assert resattn.load("run").unknown(new_images / "new").sum() == 7


@pytest.mark.learns
def test_a_threshold_belongs_to_its_weights(cli, plain_run, new_images):
    resattn.load(plain_run()).set_threshold()
    image = new_images / "stripes/0.png"
    shutil.copytree("run", "copy")  # without links
    assert rows_of(cli, "copy", image)[0]["unknown"] is True
    cli("train", "--config", "run/config.yaml", "--save-dir", "copy", "--log-dir", ".", "--resume", "--epochs", 7)
    assert rows_of(cli, "copy/last", image)[0]["unknown"] is None


def test_a_damaged_threshold_is_named(refusal, plain_run, new_images):
    path, image = resattn.load(plain_run()).set_threshold(), new_images / "stripes/0.png"
    whole = path.read_bytes()
    for content in whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1]), b"":
        path.write_bytes(content)
        assert f"{path.name}: damaged; delete it" in refusal("predict", "run", image)


def test_a_run_whose_records_have_moved_is_told_where_they_are(cli, shapes):
    resattn.pack("here/set", shapes.parent / "images", num_thread=1)
    cli("train", *TINY, "--data", "here/set", "--save-dir", "run", "--epochs", 1)
    Path("here").rename("there")
    printed = cli("threshold", "run", "--data", shapes.parent / "images", status=2)
    assert "name its records with --data" in printed.err
    assert "the 31 that set it" in cli("threshold", "run", "--data", "there/set").out


@pytest.mark.learns
def test_a_run_that_trains_on_gets_its_threshold_again(cli, train):
    train("run", *PLAIN, "--epochs", 1, "--lr", 0.003, "--monitor", "loss")
    before = resattn.load("run").set_threshold(0.2)
    cli("train", "--resume", "run", "--epochs", 3)
    after = resattn.load("run")
    assert after.detector_path != before and after.detector.fraction == 0.2
