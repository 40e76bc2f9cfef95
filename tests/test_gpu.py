"""A GPU against the CPU. These skip without one."""

import json
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from support import BIN, TINY, TRAIN, execute, records, weights

from data.dataset import open_dataset
from data.graph import Augmentation, View
from data.loader import Loader
from launch import stack

pytestmark = pytest.mark.skipif(not stack.visible_gpus(), reason="needs a GPU that mxnet-cu112 runs on")


def test_the_pipeline_gives_the_cpus_batches_with_the_same_padded_shifts(shapes):
    split, cpu = open_dataset(shapes).split("test"), Loader(View((16, 16), (0, 0, 0), (1, 1, 1)), 8, mx.cpu())
    gpu = replace(cpu, device=mx.gpu(0))
    plain, on_gpu = (np.concatenate([x.asnumpy() for x, _ in loader.validation(split)]) for loader in (cpu, gpu))
    np.testing.assert_allclose(on_gpu, plain, atol=0.5)
    padded = np.pad(plain, ((0, 0), (0, 0), (2, 2), (2, 2)), constant_values=128)
    shifts = np.concatenate([padded[:, :, y : y + 16, x : x + 16] for y in range(5) for x in range(5)])
    for batch, _ in gpu.training(split, Augmentation(shift=2), 0):
        assert all(np.abs(shifts - image).max(axis=(1, 2, 3)).min() < 0.5 for image in batch.asnumpy())


@pytest.mark.parametrize(("flags", "tolerance"), [([], 0.02), (["--float16", 1], 0.2)])
def test_training_follows_the_cpu(train, flags, tolerance):
    train("start", "--epochs", 1)
    same = ["--init-from", "start", "--shift", 0, "--mirror", 0, "-b", 96, "--epochs", 30, "--lr", 0.002]
    train("cpu", *same)
    train("gpu", *same, "--device", "gpu:0", *flags)
    start, cpu, gpu = (weights(f"{run}/last")["output.weight"] for run in ("start", "cpu", "gpu"))
    assert np.linalg.norm(gpu - cpu) < tolerance * np.linalg.norm(cpu - start)


def test_all_gpus_train_under_bpslaunch_and_the_cpu_scores_the_result_alike(cli, shapes):
    output = execute(BIN / "bpslaunch", *TRAIN, *TINY, "--device", "auto", "-b", 4, "--data", shapes, "--save-dir", "r")
    assert f"Num GPU: {len(stack.visible_gpus())}\n" in output
    on_cpu = json.loads(cli("evaluate", "r/last", "--device", "cpu", "--json").out)
    assert on_cpu["loss"] == pytest.approx(records("r")[-1]["val_loss"], abs=0.01)
