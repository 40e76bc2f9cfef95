"""`import resattn`, and a net of the user's own."""

import json
import sys
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from exporting import assert_run_exports
from PIL import Image
from scipy.special import softmax
from support import execute, outcome, records, weights

import resattn
from resattn.library import Cluster

TINY = {
    "model": "attention_mini",
    "width": 0.1,
    "batch_size": 8,
    "epochs": 1,
    "warmup_epochs": 0,
    "lr": 0.02,
    "device": "cpu",
}
MINE = """
from mxnet.gluon import nn

def build(outputs):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(5, 3), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.2), nn.GlobalAvgPool2D(), nn.Dense(outputs))
    return net
"""


@pytest.fixture(scope="module")
def result(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    return resattn.train(data=shapes, mix_up=True, save_dir=folder / "run", log_dir=folder, **TINY)


@pytest.fixture
def file(shapes):
    return shapes.parent / "images/test/1/0.png"


def test_what_was_packed_trains_twice_alike_into_two_folders(shapes):
    assert resattn.pack(Path("data/set"), shapes.parent / "images", num_thread=1).classes == ["0", "1", "2"]
    first, second = (resattn.train(data=Path("data/set"), mix_up=True, **TINY) for _ in range(2))
    assert first.save_dir != second.save_dir and outcome(first) == outcome(second)


def test_a_path_image_array_or_bytes_gets_what_the_command_predicts(cli, result, file):
    model = resattn.load(result)
    predicted = model.predict([str(file), Image.open(file), np.asarray(Image.open(file)), file.read_bytes()])
    printed = json.loads(cli("predict", result.save_dir, file, "--format", "json").out)[0]["top"]
    expected = [next(g["probability"] for g in printed if g["class"] == name) for name in model.classes]
    np.testing.assert_allclose(predicted, [expected] * 4, atol=1e-6)


def test_embed_gives_the_heads_inputs_also_beyond_one_batch(result, file):
    model = resattn.load(result)
    logits = model.embed([file] * 70) @ weights(result.save_dir / "best")["output.weight"].T
    np.testing.assert_allclose(softmax(logits, axis=1), [model.predict(file)[0]] * 70, atol=1e-5)


def test_one_image_or_none_still_gives_rows(result, file):
    model = resattn.load(result)
    assert model.predict(file).shape == (1, 3) and model.predict([]).shape == (0, 3)


def test_evaluate_gives_the_runs_best_score(result):
    assert resattn.load(result).evaluate().values["accuracy"] == result.best


def test_each_mistake_raises_its_own_kind_of_error(result, shapes, file):
    model = resattn.load(result)
    for error, message, call in [
        (resattn.DataError, "absent.jpg: No such file", lambda: model.predict([file, "absent.jpg"])),
        (resattn.DataError, "image 0: it is a dict", lambda: model.predict([{}])),
        (resattn.EngineError, "did you mean epochs?", lambda: resattn.train(epoch=3)),
        (resattn.EngineError, "nowhere: no such folder", lambda: resattn.load("nowhere")),
        (resattn.EngineError, "x.pt: this name promises", lambda: model.export("x.pt")),
        (resattn.NetError, "did you mean mobilenet1.0", lambda: resattn.train(data=shapes, model="mobilenet_1")),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_it_imports_quickly_and_works_beside_a_programs_own_data_tools_and_net(shapes):
    for folder in "net", "tools":
        Path(folder).mkdir()
    for name in "data.py", "tools/mine.py", "net/__init__.py":
        Path(name).write_text("MINE = True")
    Path("mine.py").write_text("from data import MINE" + MINE)
    Path("program.py").write_text(f"""
import sys, data, resattn
assert not {{"mxnet", "numpy"}} & set(sys.modules)
resattn.pack("set", {str(shapes.parent / "images")!r}, num_thread=2)
model = resattn.load(resattn.train(data="set", **{TINY | {"model": "mine.py:build", "width": 1}!r}))
from resattn.library import EngineError
import net, tools.mine
print(data.MINE and net.MINE and tools.mine.MINE, EngineError is resattn.EngineError, isinstance(model, resattn.Model))
""")
    assert execute(sys.executable, "program.py").splitlines()[-1] == "True True True"


def test_it_leaves_the_callers_matplotlib_pillow_and_allocator_alone(shapes):
    Path("program.py").write_text(f"""
import ctypes, matplotlib, PIL.Image, PIL.ImageFile

class Mallinfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "arena ordblks smblks hblks a b c d e f".split()]

def settings():
    libc = ctypes.CDLL(None)
    libc.mallinfo.restype = Mallinfo
    mapped = libc.mallinfo().hblks
    libc.malloc(24 << 20)
    is_mapped = libc.mallinfo().hblks > mapped
    return matplotlib.rcParams.copy(), PIL.ImageFile.LOAD_TRUNCATED_IMAGES, PIL.Image.MAX_IMAGE_PIXELS, is_mapped

ctypes.CDLL(None).mallopt(-3, 1 << 20)  # M_MMAP_THRESHOLD
for truncated in False, True:
    PIL.ImageFile.LOAD_TRUNCATED_IMAGES = truncated
    before = settings()
    import resattn
    resattn.pack("set", {str(shapes.parent / "images")!r}, num_thread=1)
    from resattn.base.fast_imports import import_gluoncv
    from resattn.plots.score_plots import draw_calibration
    import numpy, pathlib
    import_gluoncv()
    draw_calibration(numpy.array([0.2, 0.9]), numpy.array([False, True]), pathlib.Path("a.png"))
    assert settings() == before and before[-1]
""")
    execute(sys.executable, "program.py")


def test_a_net_of_ones_own_needs_its_file_only_to_train(cli, shapes):
    Path("Mine.py").write_text("from data import CHANNELS" + MINE.replace("Conv2D(5", "Conv2D(CHANNELS"))
    Path("data.py").write_text("CHANNELS = 5")
    flags = ["--data", shapes, "-b", 8, "--epochs", 2, "--device", "cpu", "--input-size", "12x20", "--save-steps", 8]
    assert "seen at 12 x 20" in cli("train", "--model", "Mine.py:build", *flags, "--save-dir", "r").out
    cli(
        "train",
        "--model",
        "Mine.py:build",
        *flags,
        "--save-dir",
        "again",
        "--resume",
        "r/checkpoints/epoch-0000.66666666",
    )
    assert outcome("again") == outcome("r")
    Path("Mine.py").write_text("raise SystemExit('the file was run')")
    assert json.loads(cli("evaluate", "r/last", "--json").out)["loss"] == records("r")[-1]["val_loss"]
    assert resattn.load("r").embed([np.zeros((9, 9), np.uint8)]).shape == (1, 5)
    assert_run_exports(cli, "r", [shapes.parent / "images/test/0/0.png"])
    assert "new: none" in cli("train", "--init-from", "r", *flags, "--save-dir", "more").out
    cli("train", "--config", "more/config.yaml", "--save-dir", "repeated")
    assert outcome("repeated") == outcome("more")


def test_the_public_loader_gives_a_loop_of_ones_own_every_image_with_its_label(shapes):
    dataset = resattn.library.open_records(shapes)
    loader, (training, validation) = resattn.library.make_loader(dataset, 8, Cluster(mx.cpu())), dataset.for_training()
    for batches, count in (
        (loader.training(training, resattn.library.Augmentation(shift=2, mirror=True), epoch=0), 96),
        (loader.validation(validation), 31),
    ):
        images, labels = map(np.concatenate, zip(*((x.asnumpy(), y) for x, y in batches), strict=True))
        assert images.shape == (count, 3, 16, 16) and images.mean(axis=(2, 3)).argmax(1).tolist() == labels.tolist()
