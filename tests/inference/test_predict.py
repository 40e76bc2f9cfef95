"""`predict`, as a command and in Python."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from shared_runs import KINDS
from support import write_shapes

import resattn

pytestmark = pytest.mark.usefixtures("own_feature_cache")


def rows_of(cli, *arguments):
    return json.loads(cli("predict", *arguments, "--format", "json").out)


@pytest.mark.learns
@pytest.mark.parametrize("kind", KINDS)
def test_predict_lists_the_least_certain_first(cli, refusal, plain_run, new_images, kind):
    model = resattn.load(plain_run(kind))
    if kind == "numbers":
        assert "first run `resattn threshold`" in refusal("predict", "run", new_images / "new", "--uncertain-first")
        model.set_threshold()
    write_shapes(Path("noisy"), [10, 10, 10], seed=6, noise=120)  # so that their certainties lie far apart
    rows = rows_of(cli, "run", "noisy", "--uncertain-first")
    assert rows == model.predict_files("noisy", uncertain_first=True) and len(rows) == 30
    files = [row["file"] for row in rows]
    outputs = model.predict(files)
    certainty = {
        "classes": lambda: outputs.max(axis=1),
        "tags": lambda: np.abs(outputs - 0.5).min(axis=1),
        "grades": lambda: np.abs(outputs.clip(0, 2) - [0.5, 1.5]).min(axis=1),
        "numbers": lambda: -model.unknown_score(files),
    }[kind]()
    assert np.diff(certainty).min() > -1e-5 and np.ptp(certainty) > 1e-3


def test_python_takes_a_folder_as_the_command_does(cli, capsys, plain_run, new_images):
    model = resattn.load(plain_run())
    shutil.copytree(new_images / "stripes", "folder/inner")
    Path("folder/bad.jpg").write_text("no")
    capsys.readouterr()
    outputs = model.predict("folder")
    assert capsys.readouterr().err == "skipped folder/bad.jpg: not an image in a known format\n"
    files = [row["file"] for row in model.predict_files(["folder"])]
    assert files == [f"folder/inner/{number}.png" for number in range(10)]
    np.testing.assert_array_equal(outputs, model.predict(files))
    assert len(model.embed([Path("folder"), files[0]])) == 11
    with pytest.raises(resattn.DataError, match="bad.jpg: not an image"):
        model.predict("folder/bad.jpg")


def test_predict_goes_on_past_a_bad_file_and_keeps_names_as_text(cli, half_trained, shapes):
    Image.open(shapes.parent / "images/test/0/0.png").resize((50, 40)).save("=1+1.jpg")
    Path("bad.jpg").write_text("no")
    printed = cli("predict", half_trained / "classifier", "bad.jpg", "=1+1.jpg", "--format", "csv", "-k", 9, status=1)
    _, *rows = csv.reader(io.StringIO(printed.out))
    assert printed.err == "skipped bad.jpg: not an image in a known format\n"
    assert [row[0] for row in rows] == ["'=1+1.jpg"] * 3 and sum(float(row[3]) for row in rows) == pytest.approx(1)
