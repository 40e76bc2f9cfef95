"""Small data, and ways to run and read real jobs."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from resattn.data.records.record_writer import RecordWriter, publish
from resattn.data.splits.hashes import HASH_LENGTH
from resattn.launch import stack

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
TRAIN = [sys.executable, str(ROOT / "train_cifar.py")]
TINY = "--model attention_mini --width 0.1 -b 8 -j 1 --epochs 2 --warmup-epochs 0 --lr 0.02 --tensorboard 0 --device cpu".split()
# For a test that needs the shapes learnt. A batch of 8 often lacks a class, and BatchNorm then shifts the others' colours.
LEARN = "-b 16 --shift 0 --epochs 6".split()
# The same, where the tiny attention net is too erratic: for real numbers, and for the features of unknown images.
PLAIN = [*LEARN, "--model", str(ROOT / "tests/plain_net.py"), *"--width 1 --optimizer adam --lr 0.02".split()]
# For comparing the weights of two runs that round differently.
SMOOTH = ["--model", f"{ROOT}/tests/plain_net.py:smooth", "--width", "1"]
EPOCH_LINE = re.compile(
    r"\[Epoch (\d+)\] train metric: \d\.\d{6}, train loss: \d+\.\d{6} \| val accuracy: (\d\.\d{6}), val loss: \d+\.\d{6}, "
    r"speed: \d+\.\d\d samples/s \| learning rate: (\d\.\d{8}),  time: \d+\.\d"
)
# On a GPU host, conftest.py makes `--device auto` mean the CPU, except for the workers that `start` launches.
GPUS = stack.visible_gpus()
WORKERS_DEVICE = "gpu:0" if GPUS else "cpu"
RANK = "$((DMLC_WORKER_ID + BYTEPS_LOCAL_RANK))"  # for a shell, among two workers on one host
needs_same_bits = pytest.mark.skipif(bool(GPUS) and "REHEARSAL" not in os.environ, reason="cuDNN's sums vary")


def write_shapes(folder, counts, seed, side=16, noise=30):
    """Class n is named n, and is brighter in channel n."""
    random = np.random.default_rng(seed)
    for label, count in enumerate(counts):
        (folder / str(label)).mkdir(parents=True)
        for number in range(count):
            pixels = random.normal(100, noise, (side, side, 3)) + 60 * np.eye(3)[label % 3]
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / str(label) / f"{number}.png")


def photo(width=96, height=72, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def random_hashes(random, count):
    return random.integers(-3000, 3000, (count, HASH_LENGTH)).astype(np.int16)


def save_photos(*paths):
    for seed, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(seed=seed).save(path)


def write_records(path, images, labels):
    writer = RecordWriter(Path(path))
    for key, (image, label) in enumerate(zip(images, labels, strict=True)):
        writer.write(key, [label], image if isinstance(image, bytes) else encoded(image))
    publish([writer])


def read_with_mxnet(path):
    """Each record's label and bytes, by MXNet's own reader."""
    import mxnet as mx

    reader = mx.recordio.MXIndexedRecordIO(str(Path(path).with_suffix(".idx")), str(path), "r")
    return [
        (header.label, content) for header, content in (mx.recordio.unpack(reader.read_idx(k)) for k in reader.keys)
    ]


def decode_with_mxnet(content):
    import mxnet as mx

    return mx.image.imdecode(content).asnumpy()


def number_after(words, text):
    return float(re.search(re.escape(words) + r"(-?\d+(\.\d+)?(e[-+]\d+)?)", text)[1])


def assert_drawn(path):
    """The file is a picture, and no blank one."""
    assert len(np.unique(Image.open(path).convert("L"))) > 16


def manifest(prefix):
    return json.loads(Path(f"{prefix}.json").read_text())


def records(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def log_of(run):
    return Path(json.loads(Path(run, "run.json").read_text())["log"]).read_text()


def weights(checkpoint):
    import mxnet as mx

    return {name: array.asnumpy() for name, array in mx.nd.load(str(Path(checkpoint, "net.params"))).items()}


def outcome(run):
    """Everything about a finished run but its timings, to the bit."""
    state = {
        f"{path.name}:{name}": array.tobytes()
        for path in Path(run, "last").glob("*.npz")
        for name, array in np.load(path).items()
    }
    timings = ("speed", "time", "run_time", "data_wait")
    return {
        **state,
        **{link: Path(run, link, "net.params").read_bytes() for link in ("last", "best")},
        "metrics": [{key: value for key, value in record.items() if key not in timings} for record in records(run)],
        "log": [
            line.partition("speed")[0] for line in log_of(run).splitlines() if line.startswith(("[Epoch", "Finish"))
        ],
    }


def launcher(*flags):
    return [str(BIN / "resattn"), "launch", *map(str, flags), "--"]


def worker(name):
    return [sys.executable, str(ROOT / "tests/workers" / f"{name}.py")]


def start(*command, **env):
    """The job's processes inherit a mark, by which `marked` finds them."""
    command, env = list(map(str, command)), {**os.environ, "TEST_MARK": os.getcwd(), **env}
    if GPUS and env.get("CUDA_VISIBLE_DEVICES") != "" and {str(BIN / "bpslaunch"), "launch"} & set(command):
        command, env = (
            _on_gpus(command),
            {"CUDA_VISIBLE_DEVICES": ",".join(GPUS), **env, "NVIDIA_VISIBLE_DEVICES": "all"},
        )
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)


def _on_gpus(command):
    """BytePS's GPU build has no CPU workers."""
    pairs = list(zip(["", *command], command, strict=False))
    if any(flag == "-n" and int(count) > len(GPUS) for flag, count in pairs):
        pytest.skip("needs more GPUs")
    return ["auto" if pair == ("--device", "cpu") else pair[1] for pair in pairs]


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def execute(*command, status=0, **env):
    return finish(start(*command, **env), status)


def marked(**variables):
    """The living processes that this test started, with these variables."""
    wanted = {"TEST_MARK": os.getcwd(), **variables}.items()
    return [each for each in psutil.process_iter(["environ"]) if wanted <= (each.info["environ"] or {}).items()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def rewind(source, folder, checkpoint):
    """What a run killed some time after this checkpoint leaves: its metrics and links have gone further."""
    shutil.copytree(source, folder, symlinks=True)
    for path in Path(folder, "checkpoints").iterdir():
        if path.name > checkpoint:
            path.rename(path.with_name(f".{path.name}.part"))
