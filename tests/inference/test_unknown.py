"""Unknown images: the score, its threshold, and every place that shows the flag."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from support import PLAIN, TINY, execute, launcher, write_shapes

import resattn
from resattn.inference.evaluation.coverage import COVERAGES, Coverage
from resattn.model.ood import ClassStatistics, Detector, fewest_held_out
from resattn.tools.__main__ import run

# Label smoothing keeps probabilities from rounding to 1, where they would tie.
KINDS = {"classes": "--epsilon 0.2", "grades": "--loss mse", "tags": "--epsilon 0.2", "numbers": ""}
OWN_NET = """
from mxnet.gluon import nn

def build(classes):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(12, 3, activation="relu"), nn.Conv2D(classes, 1), nn.GlobalAvgPool2D(), nn.Flatten())
    return net
"""


@pytest.fixture(autouse=True)
def features_stay_here(monkeypatch, tmp_path):
    monkeypatch.setattr("resattn.training.probes.features.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(scope="module")
def world(shapes, tmp_path_factory):
    """`new` has more images like the shapes, and `stripes` unlike them. `run(kind)` has no threshold yet."""
    folder = tmp_path_factory.mktemp("unknown")
    write_shapes(folder / "new", [70, 70, 70], seed=5)
    (folder / "stripes").mkdir()
    for number in range(10):
        pixels = np.zeros((16, 16, 3), np.uint8)
        pixels[number % 2 :: 2] = 255 - 9 * number
        Image.fromarray(pixels).save(folder / f"stripes/{number}.png")
    return folder


@pytest.fixture
def trained(world, shapes):
    """Copy a run of some kind of target, which has no threshold yet, to `run`."""

    def copy(kind="classes"):
        if not (world / kind).exists():
            flags = ["--data", packed(kind), "--save-dir", world / kind, "--log-dir", world, *KINDS[kind].split()]
            assert run("train", [*TINY, *PLAIN, *map(str, flags)]) == 0
        return shutil.copytree(world / kind, Path("run"), symlinks=True)

    def packed(kind):
        if kind in ("classes", "grades"):
            return shapes
        files = sorted((shapes.parent / "images").rglob("*.png"))
        cells = ["red", "green", "red|green"] if kind == "tags" else ["1.5", "2.5", "4"]
        rows = [f"{file},{file.parent.parent.name},{cells[int(file.parent.name)]}" for file in files]
        (world / f"{kind}.csv").write_text("\n".join(["file,split,label", *rows]))
        task = "multilabel" if kind == "tags" else "regression"
        resattn.pack(world / f"{kind}-set", world / f"{kind}.csv", task=task, num_thread=1)
        return world / f"{kind}-set"

    return copy


def rows_of(cli, *arguments):
    return json.loads(cli("predict", *arguments, "--format", "json").out)


def pixels_of(files):
    return np.stack([np.asarray(Image.open(file), np.float32).transpose(2, 0, 1) for file in files])


def test_the_distance_is_scipys_mahalanobis_with_a_shrunk_covariance():
    random = np.random.default_rng(0)
    classes = random.integers(0, 3, 200) * 2
    features = (random.normal(size=(200, 8)) @ random.normal(size=(8, 8)) + 3 * np.eye(8)[classes]).astype(np.float32)
    queries = random.normal(size=(30, 8)).astype(np.float32)
    points, others = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (features, queries))
    means = np.stack([points[classes == label].mean(axis=0) for label in (0, 2, 4)])
    covariance = np.cov((points - means[classes // 2]).T, bias=True)
    precision = np.linalg.inv(covariance / covariance.diagonal().mean() + np.eye(8))
    expected = cdist(others, means, "mahalanobis", VI=precision).min(axis=1) ** 2
    np.testing.assert_allclose(ClassStatistics.of(features, classes).distances(queries), expected, atol=1e-4)
    lone = ClassStatistics.of(np.float32([[2, 0], [0, 3]]), np.arange(2))
    np.testing.assert_allclose(lone.distances(np.float32([[5, 0], [-1, 0], [0, 0]])), [0, 2, 1], atol=1e-6)


@pytest.mark.parametrize(("fraction", "count"), [(0.05, 19), (0.05, 400), (0.2, 100)])
def test_on_average_the_threshold_flags_its_fraction_of_new_images(fraction, count):
    draws = np.random.default_rng(0).random((2000, count))
    flagged = [1 - Detector.of(None, scores, np.zeros(count), fraction, count).threshold for scores in draws]
    assert np.mean(flagged) == pytest.approx(fraction, abs=0.004) and fewest_held_out(0.05) == 19


def test_a_threshold_from_few_groups_seldom_flags_twice_its_fraction(random):
    draws = random.random((2000, 60)).repeat(5, axis=1)
    flagged = np.array([1 - Detector.of(None, scores, np.zeros(300), 0.05, 60).threshold for scores in draws])
    assert np.mean(flagged > 0.1) < 0.04 and flagged.mean() > 0.01


def test_close_logits_make_an_image_less_familiar_with_half_the_weight_of_the_distance():
    statistics, features = ClassStatistics.of(np.float32(np.eye(2)), np.arange(2)), np.float32([[1, 0], [1, 0]])
    detector = Detector.of(statistics, np.array([0.0, 2.0]), np.array([8.0, 0.0]), 0.5, 2)  # deviations of 1 and 4
    close, clear = detector.scores(np.float32([[3, 0, 3], [0, 8, -1]]), features)
    assert close - clear == pytest.approx(8 * 0.5 / 4)


def test_a_run_without_a_threshold_claims_nothing(cli, trained, world):
    model, image = resattn.load(trained()), world / "stripes/0.png"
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
def test_any_run_gets_a_threshold_and_every_way_to_predict_agrees(cli, trained, world, kind):
    before = {path: path.read_bytes() for path in trained(kind).rglob("*") if path.is_file()}
    files = [*sorted((world / "stripes").iterdir()), *sorted((world / "new").rglob("*.png"))]
    plain = resattn.load("run").predict(files)
    assert "20% of images like the 31 held-out" in cli("threshold", "run", "--unknown-fraction", 0.2).out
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


@pytest.mark.learns
def test_the_exported_script_prints_the_flag(trained, world):
    model = resattn.load(trained())
    model.set_threshold()
    model.export("m.onnx", preprocess=True)
    files = [world / "stripes/0.png", min((world / "new/0").iterdir(), key=model.unknown_score)]
    lines = execute(sys.executable, "m_predict.py", *files).splitlines()
    assert [line.split("\t")[3] for line in lines] == ["unknown", "known"]


@pytest.mark.learns
@pytest.mark.parametrize("method", ["weights", "static"])
def test_an_int8_file_keeps_the_flag_and_is_scored_itself(trained, world, monkeypatch, method):
    model, files = (
        resattn.load(trained()),
        [*sorted((world / "stripes").iterdir()), *sorted((world / "new").rglob("*.png"))],
    )
    model.set_threshold()
    flags = model.unknown(files)
    monkeypatch.setattr(model, "network_with_features", None)  # the score before and after is ONNX Runtime's
    model.export("m.onnx", int8=True, int8_method=method, max_drop=1)
    (unknown,) = onnxruntime.InferenceSession("m.onnx").run(["unknown"], {"data": pixels_of(files)})
    assert unknown[:10].all() and np.mean(unknown == flags) > 0.9 and abs(unknown.mean() - flags.mean()) < 0.04


@pytest.mark.learns
def test_a_head_that_is_a_convolution_is_exported_with_the_flag(cli, train, world):
    Path("mine.py").write_text(OWN_NET)
    train("run", "--model", "mine.py:build", "--width", 1)
    model, files = resattn.load("run"), sorted((world / "new").rglob("*.png"))
    model.set_threshold(0.3)
    model.export("m.onnx")
    (unknown,) = onnxruntime.InferenceSession("m.onnx").run(["unknown"], {"data": pixels_of(files)})
    assert unknown.any() and not unknown.all() and unknown.tolist() == model.unknown(files).tolist()


def test_the_threshold_comes_only_from_images_that_the_net_never_saw(cli, refusal, trained, shapes, world):
    trained()
    assert "it has 0 independent held-out images, and flagging 5% takes 19" in refusal(
        "threshold", "run", "--split", "train"
    )
    assert "31 independent held-out images, and flagging 1% takes 99" in refusal(
        "threshold", "run", "--unknown-fraction", 0.01
    )
    assert not list(Path("run").glob("unknown*"))
    shutil.copytree(world / "new", "mixed")
    shutil.copytree(world / "stripes", "mixed/stripes")
    for file in (shapes.parent / "images/train/0").iterdir():
        shutil.copy(file, f"mixed/0/seen-{file.name}")
    assert "like the 210 held-out ones" in cli("threshold", "run", "--data", "mixed").out
    assert resattn.load("run").unknown(world / "new").sum() == 7


@pytest.mark.learns
def test_a_threshold_belongs_to_its_weights_and_damage_is_named(cli, refusal, trained, world):
    path, image = resattn.load(trained()).set_threshold(), world / "stripes/0.png"
    shutil.copytree("run", "copy")  # without links
    assert rows_of(cli, "copy", image)[0]["unknown"] is True
    cli("train", "--config", "run/config.yaml", "--save-dir", "copy", "--log-dir", ".", "--resume", "--epochs", 7)
    assert rows_of(cli, "copy/last", image)[0]["unknown"] is None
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
    assert "31 held-out" in cli("threshold", "run", "--data", "there/set").out


@pytest.mark.learns
def test_fit_sets_it_out_of_fold_for_a_probe_and_on_validation_after_fine_tuning(
    cli, trained, world, shapes, monkeypatch
):
    write_shapes(Path("photos/train"), [120, 120, 120], seed=11)
    write_shapes(Path("photos/val"), [8, 8, 8], seed=12)

    def fit(folder, *flags, source="photos"):
        return cli("fit", source, "--init-from", "run", "--new-head", "--save-dir", folder, *flags).out

    trained()
    assert "20% of images like the 360 held-out" in fit("probe", "--unknown-fraction", 0.2)
    probe = resattn.load("probe")
    assert 0.1 < probe.unknown(world / "new").mean() < 0.3 and probe.unknown(world / "stripes").all()
    with monkeypatch.context() as patch:
        patch.setattr("resattn.autofit.fine_tuning.FineTuning._pays", lambda *_: True)
        assert "5% of images like the 24 held-out" in fit("tuned", "--epochs", 1, "--lr", 0.001)
    assert "like the 31 held-out" in fit("seen", source=shapes)  # the first weights were trained on these
    assert "flagging 0.1% takes 999" in fit("few", "--unknown-fraction", 0.001)
    resattn.fit("photos", init_from="run", save_dir="off", unknown_fraction=0)
    assert resattn.load("few").detector is None and resattn.load("off").detector is None


@pytest.mark.learns
def test_evaluate_scores_the_known_classes_and_counts_the_flags_among_the_others(cli, refusal, trained, world):
    model = resattn.load(trained())
    shutil.copytree(world / "new", "week")
    shutil.copytree(world / "stripes", "week/zebra")
    assert "10 images of classes that the model lacks (zebra). It can" in cli("evaluate", "run", "--data", "week").out
    model.set_threshold()
    expected = model.evaluate(world / "new")
    resattn.pack("packed", "week", num_thread=1)
    for data in "week", "packed":
        found = json.loads(cli("evaluate", "run", "--data", data, "--json", "--csv", "rows.csv").out)
        assert (found["images"], found["accuracy"]) == (210, expected.values["accuracy"])
        assert found["unknown"] == model.unknown(world / "new").sum()
        assert [list(row.values())[:3] for row in found["other_classes"]] == [["zebra", 10, 10]]
        rows = list(csv.DictReader(Path("rows.csv").read_text("utf-8-sig").splitlines()))
        assert len(rows) == 220 and {(row["truth"], row["unknown"]) for row in rows[210:]} == {("zebra", "true")}
    assert "of which it flagged 10 as unknown" in cli("report", "run", "--data", "week", "--mistakes", 1).out
    for flags in ["-o", "week/zebra"], ["-o", "week/new"], ["--csv", "week/rows.csv"]:
        assert "would read this as part of --data week" in refusal("evaluate", "run", "--data", "week", *flags)
    assert not list(Path("week").rglob("confusion.png"))


@pytest.mark.learns
def test_workers_train_a_run_that_gets_a_threshold_and_share_its_evaluation(cli, shapes, world):
    command = [*launcher("-n", 2), sys.executable, "-m", "resattn.tools"]
    execute(*command, "train", *TINY, "--data", shapes, "--save-dir", "run")
    cli("threshold", "run", "--unknown-fraction", 0.3)  # which falls between two images' scores
    shutil.copytree(shapes.parent / "images/test", "week")
    (Path("week") / "zebra").mkdir()
    shutil.copy(world / "stripes/0.png", "week/zebra")  # so that one worker has none
    execute(*command, "evaluate", "run", "--data", "week", "--csv", "two.csv")
    cli("evaluate", "run", "--data", "week", "--csv", "one.csv")
    one, two = (
        [(row["file"], row["prediction"], row["unknown"]) for row in csv.DictReader(text.splitlines())]
        for text in (Path(name).read_text("utf-8-sig") for name in ("one.csv", "two.csv"))
    )
    assert one == two and len(one) == 32 and "true" in [row[2] for row in one]


@pytest.mark.learns
def test_coverage_is_the_score_on_the_surest_images(cli, trained, world):
    model = resattn.load(trained())
    model.set_threshold(0.2)
    write_shapes(Path("hard"), [20, 20, 20], seed=3)
    Path("hard/0").rename("hard/swap"), Path("hard/1").rename("hard/0"), Path("hard/swap").rename("hard/1")
    files = sorted(Path("hard").rglob("*.png"))
    probabilities, flags = model.predict(files), model.unknown(files)
    right = probabilities.argmax(axis=1) == [int(file.parent.name) for file in files]
    coverage, surest_first = Coverage.of(model.evaluate("hard")), right[np.argsort(-probabilities.max(axis=1))]
    assert coverage.curves["least certain"] == pytest.approx([surest_first[: round(60 * c)].mean() for c in COVERAGES])
    assert (coverage.answered, coverage.score.value) == pytest.approx((1 - flags.mean(), right[~flags].mean()))
    cli("report", "run", "--data", "hard", "--mistakes", 1)
    assert f"{1 - flags.mean():.1%} of the images are not flagged" in Path("report.html").read_text()


@pytest.mark.learns
@pytest.mark.parametrize("kind", KINDS)
def test_predict_lists_the_least_certain_first(cli, refusal, trained, world, kind):
    model = resattn.load(trained(kind))
    if kind == "numbers":
        assert "first run `resattn threshold`" in refusal("predict", "run", world / "new", "--uncertain-first")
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


def test_python_takes_a_folder_as_the_command_does(cli, capsys, trained, world):
    model = resattn.load(trained())
    shutil.copytree(world / "stripes", "folder/inner")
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


@pytest.mark.learns
def test_audit_takes_a_run_even_after_it_has_moved_with_its_records(cli, refusal, trained, world):
    shutil.copytree(world / "new", "photos")
    Path("photos/0/1.png").rename("photos/2/wrong.png")
    fitted = resattn.fit("photos", init_from=trained(), new_head=True, save_dir="first")
    expected = resattn.audit(fitted.data, init_from="run").suspects
    assert expected[0].file == "2/wrong.png" and resattn.audit(fitted, init_from="run").suspects == expected
    Path("first").rename("moved")
    assert "2/wrong.png" in cli("audit", "moved", "--init-from", "run").out
    assert "audit takes a run or a packed set" in refusal("audit", "photos")
