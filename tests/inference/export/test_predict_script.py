"""STEM_predict.py, run as its users run it, against `predict`."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import ROOT, TINY, encoded, photo, save_photos

import resattn
from resattn.data.images import Storage, store
from resattn.inference.export.onnx.predict_script import predict_script


def run_script(script, *files, status=0):
    done = subprocess.run([sys.executable, "-I", script, *map(str, files)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return [line.split("\t") for line in done.stdout.splitlines()], done.stderr


def test_the_script_imports_three_libraries():
    script = predict_script("it's.onnx")
    nodes = list(ast.walk(ast.parse(script)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.partition(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy", "onnxruntime", "PIL"}


def test_the_script_defines_every_name_that_it_uses():
    Path("p.py").write_text(predict_script("it's.onnx"))
    linted = subprocess.run([sys.executable, "-m", "ruff", "check", "--select", "F", "p.py"], capture_output=True)
    assert linted.returncode == 0, linted.stdout


def test_the_script_names_a_missing_model():
    Path("p.py").write_text(predict_script("it's.onnx"))
    assert run_script("p.py", "a.png", status=2)[1].endswith("it's.onnx: No such file or directory\n")


def test_the_script_stores_the_bytes_that_packing_stores():
    Path("p.py").write_text(predict_script("m.onnx"))
    script, random = runpy.run_path("p.py"), np.random.default_rng(0)
    for height, width, side in random.integers(1, 300, (20, 3)).tolist():
        for format in "JPEG", "PNG":
            content = encoded(random.integers(0, 256, (height + 20, width + 20, 3), np.uint8), format)
            assert script["store"](content, script["Storage"](side))[0] == store(content, Storage(side))[0]


def test_the_script_reads_a_deep_tiff_in_which_white_is_zero_as_a_viewer_shows_it():
    Path("p.py").write_text(predict_script("m.onnx"))
    script, values = runpy.run_path("p.py"), np.linspace(0, 65535, 64).reshape(8, 8).astype(np.uint16)
    content = encoded(values, "TIFF", tiffinfo={262: 0})  # PhotometricInterpretation
    stored, image = script["store"](content, script["Storage"]())
    assert stored == store(content, Storage())[0]
    assert np.array_equal(np.asarray(image)[..., 0], 255 - np.round(values / 257))


@pytest.mark.learns
def test_scans_of_12_bits_get_their_classes(cli):
    random = np.random.default_rng(0)
    for number in range(60):
        folder = Path("scans", "train" if number < 48 else "val", ["dark", "dim", "light"][number % 3])
        folder.mkdir(parents=True, exist_ok=True)
        values = random.integers(300, 900, (16, 16)) + 1500 * (number % 3)
        Image.fromarray(values.astype(np.uint16)).save(folder / f"{number}.png")
    resattn.pack("set", "scans", num_thread=1)
    cli("train", *TINY, "--data", "set", "--epochs", 12, "--save-dir", "run")
    assert "out/scans.onnx out/scans_predict.py" in cli("export", "run", "-o", "out/scans.onnx", "--preprocess", 1).out
    files = sorted(Path("scans/val").glob("*/*"))
    lines, _ = run_script("out/scans_predict.py", *files)
    assert [line[:2] for line in lines] == [[str(file), file.parent.name] for file in files]
    metadata = onnxruntime.InferenceSession("out/scans.onnx").get_modelmeta().custom_metadata_map
    assert metadata["pixel_range"] == "[0.0, 4095.0]"
    cli("export", "run", "-o", "out/scans.onnx")
    assert "exported without --preprocess 1" in run_script("out/scans_predict.py", *files, status=2)[1]


def write_unusual_files():
    Path("odd").mkdir()
    image, turned = photo(200, 150), Image.Exif()
    turned[0x0112] = 6
    translucent = image.copy()
    translucent.putalpha(photo(200, 150, seed=1).convert("L"))
    translucent.save("odd/alpha.png")
    translucent.save("odd/alpha.webp")
    translucent.convert("LA").save("odd/grey-alpha.png")
    image.quantize(4).save("odd/key.gif", transparency=1)
    image.save("odd/turned.jpg", exif=turned)
    image.convert("CMYK").save("odd/cmyk.jpg")
    image.convert("1").save("odd/bits.tif")
    image.save("odd/photo.avif")
    photo(700, 500).save("odd/large.jpg")
    grey = np.asarray(image.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save("odd/deep.png")
    Image.fromarray(grey.astype(np.float32) / 255).save("odd/float.tif")
    Image.fromarray(grey.astype(np.uint16) * 257).save("odd/white-is-zero.tif", tiffinfo={262: 0})
    return sorted(Path("odd").iterdir())


@pytest.mark.learns
def test_unusual_files_get_predicts_outputs(cli, shapes, capsys):
    resattn.pack("set", shapes.parent / "images", resize=72, num_thread=1)
    flags = "--input-size 16 --crop-mode border --bgr --epochs 6 --temperature 3".split()
    cli("train", *TINY, *flags, "--data", "set", "--save-dir", "run")
    model, files = resattn.load("run"), write_unusual_files()
    assert model.export("model.onnx", preprocess=True) == [Path("model.onnx"), Path("model_predict.py")]
    predictor, expected = runpy.run_path("model_predict.py")["Predictor"](), model.predict(files)
    assert np.ptp(expected, axis=0).max() > 0.05
    np.testing.assert_allclose([predictor.predict(file) for file in files], expected, atol=0.003)
    Path("text.png").write_text("no image")
    lines, errors = run_script("model_predict.py", "text.png", files[0], status=1)
    assert errors == "skipped text.png: not an image in a known format\n" and len(lines) == 1
    save_photos("photo.jpg")
    (manual,) = re.findall(r"```python\n(from model_predict.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    Path("manual.py").write_text(manual)
    printed = subprocess.run([sys.executable, "manual.py"], capture_output=True, text=True, check=True).stdout
    assert printed.split()[0] == model.classes[model.predict("photo.jpg").argmax()]


@pytest.mark.learns
@pytest.mark.parametrize(
    ("task", "flags"),
    [("multilabel", ["--thresholds", "0.01,0.99"]), ("regression", []), ("classification", ["--loss", "mse"])],
)
def test_tags_quantities_and_grades_are_printed_as_predict_gives_them(cli, task, flags):
    save_photos(*(files := [f"{number}.png" for number in range(20)]))
    rows = [f"{file},{number % 2},{number // 2 % 2}" for number, file in enumerate(files)]
    Path("t.csv").write_text("\n".join(["file,a,b", *rows]))
    resattn.pack("set", "t.csv", task=task, label_column="a" if task == "classification" else ["a", "b"], num_thread=1)
    cli("train", *TINY, *flags, "--data", "set", "--input-size", 16, "--epochs", 1, "--lr", 0.002, "--save-dir", "run")
    model = resattn.load("run")
    _, script = model.export("m.onnx", preprocess=True)
    lines, _ = run_script(script, *files[:5])
    for (_, names, values), outputs in zip(lines, model.predict(files[:5]), strict=True):
        expected = dict(model.objective.show(outputs, 1))
        assert names.split("|") == list(expected) and (task != "multilabel" or names == "a")
        assert list(map(float, values.split("|"))) == pytest.approx(list(expected.values()), abs=0.01)
