"""The attention head from `fit` to its exports, on images whose class is a dot among clutter."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import TRAIN, execute, launcher, log_of, needs_same_bits, outcome, records, weights, write_shapes

import resattn
from resattn.tools.__main__ import run

SIDE, COLOURS = 32, {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}

# In so few pixels, a linear probe would learn to subtract the tint. This penalty leaves it the classes' mean features.
WEAK_PROBE = "--probe", 1000


def write_dots(folder, count, seed):
    """The tint of the whole image outweighs its dot in any average. A file's name has its dot's row and column."""
    random = np.random.default_rng(seed)
    for number in range(count):
        name, (row, column) = list(COLOURS)[number % 3], random.integers(3, SIDE - 3, 2)
        tint = Image.fromarray(random.integers(83, 174, (2, 2, 3), np.uint8)).resize((SIDE, SIDE))
        pixels = np.asarray(tint) + random.normal(0, 3, (SIDE, SIDE, 3))
        pixels[row - 2 : row + 2, column - 2 : column + 2] = COLOURS[name]
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{row}_{column}_{number}.png")


def place_of(file):
    return np.array(file.stem.split("_")[:2], int)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`backbone` has hardly been trained, and on other images. `fitted` is the default fit of the `dots`."""
    folder = tmp_path_factory.mktemp("dots")
    write_dots(folder / "dots/train", 150, seed=0)
    write_dots(folder / "dots/val", 45, seed=1)
    write_shapes(folder / "other", [8, 8], seed=2, side=SIDE)
    resattn.pack(folder / "other", folder / "other", num_thread=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("resattn.training.probes.features.cache_folder", lambda: folder / "cache")
        places = {"data": folder / "other", "save_dir": folder / "backbone", "log_dir": folder}
        net = {"model": "attention_pointer", "masks": False, "identity_init": True}  # so a position sees few pixels
        resattn.train(**net, steps=1, lr=1e-6, batch_size=8, **places)
        flags = *WEAK_PROBE, "--init-from", folder / "backbone", "--save-dir", folder / "fitted", "--log-dir", folder
        assert run("fit", list(map(str, [folder / "dots", *flags]))) == 0
        yield folder


@pytest.fixture
def fit(cli, world):
    return lambda *flags, source=world / "dots": (
        cli("fit", source, *WEAK_PROBE, "--init-from", world / "backbone", *flags).out
    )


@pytest.fixture
def files(world):
    return sorted(world.glob("dots/val/*/*"))


@pytest.mark.learns
def test_fit_chooses_attention_where_the_linear_probe_misses_the_evidence(fit, world):
    rows = {line.split()[1]: line.split() for line in fit("--folds", 2).splitlines() if "attention_pointer  " in line}
    assert float(rows["attention"][-2]) < float(rows["linear"][-1]) / 4 and rows["attention"][-1] == "chosen"
    assert outcome("runs/dots")["last"] == outcome(world / "fitted")["last"]  # from cached maps, this time
    scored = resattn.load("runs/dots").evaluate()
    assert scored.score.value > 0.9 and scored.unknown.mean() < 0.2
    assert scored.values["loss"] == pytest.approx(records("runs/dots")[0]["val_loss"], abs=2e-3)


def test_a_linear_head_can_be_forced_where_attention_would_win(fit):
    assert "Head: a linear probe" in fit("--head", "LINEAR", "--save-dir", "linear")
    assert not any("attention_head" in name for name in weights("linear/last"))


def test_an_attention_head_can_be_forced_on_plain_images(fit):
    write_shapes(Path("plain"), [12, 12], seed=3, side=SIDE)
    assert "Head: an attention head" in fit("--head", "attention", "--save-dir", "forced", source="plain")


@pytest.mark.learns
def test_head_auto_leaves_the_choice_to_fit(fit):
    assert "Head: an attention head" in fit("--head", "auto")


def test_the_runs_config_repeats_it(cli, world):
    cli("train", "--config", world / "fitted/config.yaml", "--save-dir", "again", "--log-dir", ".")
    assert outcome("again") == outcome(world / "fitted")


@pytest.mark.learns
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_the_head_learns_any_kind_of_target(fit, world, task):
    rows = [
        f"{file},{int(file.parent.name == 'red')},{int(file.parent.name != 'blue')}"
        for file in world.glob("dots/*/*/*")
    ]
    Path("t.csv").write_text("\n".join(["file,a,b", *sorted(rows)]))
    assert "Head: an attention head" in fit("--task", task, "--val-fraction", 0.25, source="t.csv")
    values = resattn.load("runs/t").evaluate().values
    assert values["map"] > 0.9 if task == "multilabel" else values["r2"] > 0.5


@pytest.mark.learns
def test_explain_shows_the_attention_on_the_dot(world, files):
    model = resattn.load(world / "fitted")
    peaks = [np.unravel_index(heat.argmax(), heat.shape) for heat in model.explain(files)]
    assert np.mean([np.abs(peak - place_of(file)).max() <= 6 for peak, file in zip(peaks, files, strict=True)]) > 0.85


def test_gradcam_also_explains_a_net_with_the_head(world, files):
    model = resattn.load(world / "fitted")
    assert model.explain(files[:2], "gradcam").shape == (2, SIDE, SIDE)


@pytest.mark.learns
def test_the_report_explains_its_mistakes_by_attention(cli, world, files):
    Path("wrong/red").mkdir(parents=True)
    Path("wrong/red/a.png").write_bytes(files[0].read_bytes())
    cli("report", world / "fitted", "--data", "wrong")
    assert "Each heat map (attention)" in Path("report.html").read_text()


def test_a_linear_model_has_no_attention_to_explain(refusal, world, files):
    assert "no attention head" in refusal("explain", world / "backbone", files[0], "--method", "attention")


@pytest.mark.parametrize("method", [None, "weights", "static"])
def test_onnx_gives_the_answers_and_the_attention(world, files, method):
    model = resattn.load(world / "fitted")
    model.export("m.onnx", **({"int8": True, "int8_method": method, "max_drop": 1} if method else {}))
    pixels = model.crop(files).transpose(0, 3, 1, 2).astype(np.float32)
    probabilities, unknown, attention = onnxruntime.InferenceSession("m.onnx").run(None, {"data": pixels})
    assert attention.shape == (len(files), 3, 8, 8)
    assert np.mean(probabilities.argmax(1) == model.predict(files).argmax(1)) > 0.8
    if not method:
        np.testing.assert_allclose(probabilities, model.predict(files), atol=1e-3)
        np.testing.assert_allclose(attention.sum((2, 3)), 1, atol=1e-4)
        assert np.mean(unknown == model.unknown(files)) > 0.95


@pytest.mark.learns
def test_the_exported_script_draws_the_map_and_replaces_no_file(world, files):
    resattn.load(world / "fitted").export("m.onnx", preprocess=True)
    chosen = files[::5]
    subprocess.run([sys.executable, "-I", "m_predict.py", "--heat-maps", "maps", *chosen, chosen[0]], check=True)
    assert len(list(Path("maps").iterdir())) == len(chosen) + 1
    hits = []
    for file in chosen:
        red, green, _ = np.asarray(Image.open(f"maps/{file.stem}-heat.png"), int).transpose(2, 0, 1)
        hits.append(np.abs(np.unravel_index((red - green).argmax(), red.shape) - place_of(file)).max() <= 6)
    assert np.mean(hits) > 0.7
    predictor = runpy.run_path("m_predict.py")["Predictor"]()
    own, other = (np.asarray(predictor.heat_map(chosen[0], name)) for name in ("blue", "red"))
    assert np.array_equal(own, Image.open(f"maps/{chosen[0].stem}-heat.png")) and not np.array_equal(own, other)


@pytest.mark.parametrize("format", ["torch", "safetensors"])
def test_a_format_without_the_head_names_the_remedy(refusal, world, format):
    assert "--head linear" in refusal("export", world / "fitted", "--format", format, "-o", "out")


def test_timm_refuses_the_head_and_names_the_remedy(cli, refusal, shapes):
    net = "--model mobilenetv3_small_100 --head attention --input-size 32 --steps 1 -b 8".split()
    cli("train", *net, "--data", shapes, "--save-dir", "run")
    assert "--head linear" in refusal("export", "run", "--format", "timm", "-o", "out")


def test_only_the_maps_that_fit_are_held(fit, monkeypatch):
    monkeypatch.setattr("resattn.training.probes.features._BYTES_OF_MAPS_IN_MEMORY", 60 * 8 * 8 * 64 * 4)
    printed = fit("--head", "attention", "--folds", 2)
    assert "Out of fold, on 60 training images:" in printed and "the attention learns from 60 images" in printed
    assert "2-fold cross-validation on 60 training images" in printed


@pytest.mark.learns
def test_fine_tuning_moves_the_head_and_the_backbone_and_teaches_a_student(cli, fit, world, monkeypatch):
    monkeypatch.setattr("resattn.autofit.fine_tuning.FineTuning._pays", lambda *_: True)
    assert "Augmentation: mirroring" in fit("--steps", 2, "--head", "attention", "--save-dir", "tuned")
    before, after = weights(world / "fitted/last"), weights("tuned/last")
    assert not any(
        np.array_equal(before[name], after[name]) for name in ("attention_head.score.weight", "features.0.weight")
    )
    assert "Head: an attention head" in fit("--teacher", "tuned", "--teacher-weight", 1, "--head", "attention")
    assert json.loads(cli("evaluate", "runs/dots", "--json").out)["accuracy"] > 0.9


@pytest.mark.learns
def test_fine_tuning_does_not_mirror_classes_into_each_other(fit, random):
    for number in range(60):
        ramps = np.arange(SIDE) % 8 * 24 + random.normal(30, 12, (SIDE, SIDE))
        Path("ramps", str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(ramps[:, :: number % 2 * 2 - 1].clip(0, 255).astype(np.uint8)).save(
            f"ramps/{number % 2}/{number}.png"
        )
    assert "Augmentation: no mirroring" in fit("--steps", 1, "--head", "linear", source="ramps")
    assert "Augmentation" not in fit("--steps", 1, "--head", "linear", "--mirror", 1, source="ramps")


@pytest.mark.learns
def test_fine_tuning_does_not_mirror_where_the_side_is_the_class(fit, world):
    for file in world.glob("dots/train/*/*"):
        if abs((column := place_of(file)[1]) - 16) > 4:
            Path("sides", str(column // 16)).mkdir(parents=True, exist_ok=True)
            Path("sides", str(column // 16), file.name).write_bytes(file.read_bytes())
    assert "Augmentation: no mirroring" in fit("--steps", 1, "--head", "linear", source="sides")


def test_init_from_keeps_its_head_and_says_that_the_table_is_not_held_out(cli, world):
    printed = cli("fit", world / "dots", "--init-from", world / "fitted", *WEAK_PROBE).out
    assert "For the choice alone, on 150 training images" in printed and "Head: an attention head" in printed


def test_explain_marks_an_unknown_image(cli, world, files, monkeypatch):
    drawn = []
    monkeypatch.setattr("resattn.plots.pictures.draw_heat_maps", lambda *arguments: drawn.extend(arguments[2]))
    Image.new("RGB", (SIDE, SIDE), "yellow").save("odd.png")
    chosen = ["odd.png", *files[:8]]
    cli("explain", world / "fitted", *chosen)
    assert ["UNKNOWN" in caption for caption in drawn] == resattn.load(world / "fitted").unknown(chosen).tolist()
    assert "UNKNOWN" in drawn[0]


@needs_same_bits
@pytest.mark.slow
@pytest.mark.parametrize("mode", ["local", "sync"])
def test_two_workers_train_the_head_and_resume_exactly(world, mode):
    start = ["--init-from", world / "backbone", "--head", "attention", "--probe", 0.1, "--batch-norm", mode]
    flags = [*start, "--data", world / "fitted/data/dots", *"-b 16 --lr 0.001 --epochs 2 --save-period 1".split()]
    command = [*launcher("-n", 2, "--servers", 1), *TRAIN, *flags, "--warmup-epochs", 0]
    execute(*command, "--save-dir", "whole")
    execute(*command, "--save-dir", "branch", "--resume", "whole/checkpoints/epoch-0001")
    assert outcome("branch")["last"] == outcome("whole")["last"] and "head=attention" in log_of("whole")
    first, last = (weights(f"whole/checkpoints/epoch-000{at}")["attention_head.score.weight"] for at in (1, 2))
    assert not np.array_equal(first, last)
