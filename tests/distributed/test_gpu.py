"""A GPU against the CPU. These skip without one."""

import json
import re
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from support import BIN, GPUS, TINY, TRAIN, assert_drawn, encoded, execute, records, weights, write_records
from support import photo as make_photo

from resattn.config.settings import Settings
from resattn.data.dataset import open_dataset
from resattn.data.loader import DaliLoader
from resattn.data.pipeline import Augmentation
from resattn.data.transform import EvalTransform
from resattn.distributed.cluster import Cluster
from resattn.net.architecture import Architecture
from resattn.net.compile import compile_net
from resattn.net.graph.blocks import head_of
from resattn.optim.updater import Updater

pytestmark = pytest.mark.skipif(not GPUS, reason="needs a GPU, or `make rehearse`")


def test_the_pipeline_gives_the_cpus_batches_with_the_same_padded_shifts(shapes):
    split, cpu = (
        open_dataset(shapes).split("test"),
        DaliLoader(EvalTransform((16, 16), (0, 0, 0), (1, 1, 1)), 8, mx.cpu()),
    )
    gpu = replace(cpu, device=mx.gpu(0))
    plain, on_gpu = (np.concatenate([x.asnumpy() for x, _ in loader.validation(split)]) for loader in (cpu, gpu))
    np.testing.assert_allclose(on_gpu, plain, atol=0.5)
    padded = np.pad(plain, ((0, 0), (0, 0), (2, 2), (2, 2)), constant_values=128)
    shifts = np.concatenate([padded[:, :, y : y + 16, x : x + 16] for y in range(5) for x in range(5)])
    for batch, _ in gpu.training(split, Augmentation(shift=2), 0):
        assert all(np.abs(shifts - image).max(axis=(1, 2, 3)).min() < 0.5 for image in batch.asnumpy())


@pytest.mark.parametrize(
    "options",
    [
        {"shift": 2, "shift_fill": "edge", "mirror": True, "vertical_flip": True},
        {"alternate_mirror": True, "rotation": 20, "color_jitter": 0.3, "erase": 0.5},
        {"policy": "randaugment"},
        {"policy": "trivialaugment"},
    ],
    ids=lambda options: next(iter(options.items()))[1] if "policy" in options else next(iter(options)),
)
@pytest.mark.parametrize("photo", [False, True], ids=["small", "photos"])
def test_every_augmentation_runs_on_the_gpu_and_on_jpeg(options, photo):
    write_records("set_train.rec", [encoded(make_photo(seed=n), "JPEG") for n in range(16)], np.arange(16) % 2)
    loader = DaliLoader(EvalTransform((24, 24), (0, 0, 0), (1, 1, 1), photo), 8, mx.gpu(len(GPUS) - 1))
    batches = [x for x, _ in loader.training(open_dataset("set").split("train"), Augmentation(**options), 0)]
    assert [(x.shape, x.context) for x in batches] == [((8, 3, 24, 24), loader.device)] * 2
    pixels = np.concatenate([x.asnumpy() for x in batches])
    assert 0 <= pixels.min() < 64 < pixels.mean() < 192 < pixels.max() <= 255


@pytest.mark.parametrize(
    ("flags", "on_gpu", "tolerance"),
    [([], [], 0.02), ([], ["--float16", 1], 0.2), (["--ema", 0.9, "--clip-norm", 1], [], 0.02)],
)
def test_training_follows_the_cpu(train, flags, on_gpu, tolerance):
    train("start", "--epochs", 1)
    same = ["--init-from", "start", "--shift", 0, "--mirror", 0, "-b", 96, "--epochs", 30, "--lr", 0.002, *flags]
    train("cpu", *same)
    train("gpu", *same, "--device", "gpu:0", *on_gpu)
    start, cpu, gpu = (weights(f"{run}/last")["output.weight"] for run in ("start", "cpu", "gpu"))
    assert np.linalg.norm(gpu - cpu) < tolerance * np.linalg.norm(cpu - start)


def test_all_gpus_train_under_bpslaunch_and_the_cpu_scores_the_result_alike(cli, shapes):
    output = execute(BIN / "bpslaunch", *TRAIN, *TINY, "--device", "auto", "-b", 4, "--data", shapes, "--save-dir", "r")
    assert f"Num GPU: {len(GPUS)}\n" in output
    on_cpu = json.loads(cli("evaluate", "r/last", "--device", "cpu", "--json").out)
    assert on_cpu["loss"] == pytest.approx(records("r")[-1]["val_loss"], abs=0.01)


def test_the_verbs_of_a_trained_model_agree_with_the_cpu(cli, train, shapes):
    train("r")
    image = shapes.parent / "images/test/0/0.png"
    for verb in ("evaluate", "r", "--json"), ("predict", "r", image):
        cpu, gpu = (re.findall(r"\d+\.\d+", cli(*verb, "--device", device).out) for device in ("cpu", "gpu:0"))
        assert cpu and list(map(float, gpu)) == pytest.approx(list(map(float, cpu)), abs=0.02)
    cli("masks", "r", image, "--device", "gpu:0", "-o", "masks.png")
    assert_drawn("masks.png")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("attention", {"width": 0.125}),
        ("attention", {"width": 0.125, "mask_activation": "channel", "unit": "inception"}),
        ("attention_small", {"width": 0.25, "mask_activation": "spatial", "unit": "resnext"}),
        ("attention_mini", {"width": 0.25}),
        ("attention_pointer", {}),
        ("resnet18_v1b", {"add_masks": 4}),
        ("convnext_tiny", {"add_masks": 4}),
        ("mobilenetv3_small_100", {"add_masks": 4}),
        ("efficientnet_b0", {}),
        ("vit_base_patch16_224", {}),
        ("dinov2_small", {}),
    ],
)
def test_every_family_in_float16_follows_float32(model, options):
    images = np.random.default_rng(0).normal(size=(8, 3, 64, 64))

    def step(dtype):
        mx.random.seed(0)
        net = Architecture(model, 3, options=options).build((64, 64), mx.cpu())
        net.collect_params().reset_ctx(mx.gpu(0))
        net.cast(dtype)
        network = compile_net(net)
        with mx.autograd.record():
            logits = network(mx.nd.array(images, mx.gpu(0), dtype)).astype("float32")
            loss = -logits.log_softmax()[:, 0]
        loss.backward()
        gradients = [each.grad().asnumpy() for each in net.collect_params().values() if each.grad_req != "null"]
        assert all(np.isfinite(each).all() for each in gradients)
        return logits.asnumpy(), head_of(net)[0].grad().asnumpy()

    for half, full in zip(step("float16"), step("float32"), strict=True):
        assert np.linalg.norm(half - full) < 0.1 * np.linalg.norm(full)


def test_a_pointer_trains_and_predicts_in_float16(train, cli):
    train("r", "--model", "attention_pointer", "--epochs", 2, "--device", "gpu:0", "--float16", 1)
    scores = json.loads(cli("evaluate", "r/last", "--device", "gpu:0", "--json").out)
    assert scores["loss"] == pytest.approx(records("r")[-1]["val_loss"], abs=0.01)


def test_the_weights_are_checked_without_copying_them_to_the_host(monkeypatch):
    net = mx.gluon.nn.Dense(5, in_units=7)
    net.initialize(ctx=mx.gpu(0))
    updater, sizes, asnumpy = Updater(net, Settings(), Cluster(mx.gpu(0))), [], mx.nd.NDArray.asnumpy
    monkeypatch.setattr(mx.nd.NDArray, "asnumpy", lambda array: sizes.append(array.size) or asnumpy(array))
    assert updater.is_finite()
    net.weight.data()[2] = np.inf
    assert not updater.is_finite()
    assert sizes == [1, 1]
