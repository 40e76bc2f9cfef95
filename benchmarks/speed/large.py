"""A split above 4 GB, as one file and in parts: every image once, and a run's memory beside a quarter of the split's.

It needs 4.5 GB of disk in TMPDIR.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import RESATTN, Bench, show
from resattn.data.records.recordio import encode_record

_IMAGES, _SIDE, _PARTS, _CLASSES = 5_760, 512, 4, 3
_TRAINING = "--model attention_mini --width 0.125 --form cifar --input-size 32 --epochs 1 --warmup-epochs 0 -b 32"


def run(bench: Bench) -> None:
    prefix = bench.folder / "large"
    _write(Path(f"{prefix}_val.rec"), range(32))
    for title, parts in ("one file", 1), (f"{_PARTS} parts", _PARTS):
        peaks = []
        for count in _IMAGES // 4, _IMAGES:
            paths = [
                Path(f"{prefix}_{part}_train.rec" if parts > 1 else f"{prefix}_train.rec") for part in range(parts)
            ]
            for part, path in enumerate(paths):
                _write(path, range(count * part // parts, count * (part + 1) // parts))
            gigabytes = sum(path.stat().st_size for path in paths) / 1e9
            bench.run(sys.executable, "-m", "benchmarks.speed.large", prefix)
            trained = bench.run(*RESATTN, "train", "--data", prefix, *_TRAINING.split(), "--save-dir", bench.new_run())
            peaks.append(trained.peak_megabytes)
            show(f"{title}, {gigabytes:.2f} GB, every image read once; a run's peak in MB", peaks[-1:], 0)
            for path in paths:
                path.unlink()
        show("  the larger split's memory over the smaller's", [peaks[1] / peaks[0]])


def _write(path: Path, numbers: range) -> None:
    """Records of one size, on which DALI would repeat a file in silence. The middle of each shows its number."""
    pixels = np.random.default_rng(0).integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
    with path.open("wb") as records, path.with_suffix(".idx").open("w") as index:
        for number in numbers:
            pixels[_SIDE // 4 : -_SIDE // 4, _SIDE // 4 : -_SIDE // 4] = (*divmod(number, 256), 0)
            Image.fromarray(pixels).save(encoded := io.BytesIO(), "BMP")
            print(number, records.tell(), sep="\t", file=index)
            records.write(encode_record(number, [number % _CLASSES], encoded.getvalue()))


def _require_every_image_once(prefix: str) -> None:
    """In an epoch and in a validation, shared between two workers."""
    import mxnet as mx

    from resattn.data.dataset import open_dataset
    from resattn.data.loader import DaliLoader
    from resattn.data.pipeline import Augmentation
    from resattn.data.transform import EvalTransform

    split, transform = open_dataset(prefix).split("train"), EvalTransform((16, 16), (0, 0, 0), (1, 1, 1))
    loaders = [DaliLoader(transform, 16, mx.cpu(), rank=rank, size=2) for rank in (0, 1)]
    for shards in (
        [loader.training(split, Augmentation(), 0) for loader in loaders],
        [loader.validation(split) for loader in loaders],
    ):
        batches = [
            (images.asnumpy()[:, :2, 8, 8].round() @ (256, 1), labels) for shard in shards for images, labels in shard
        ]
        numbers, labels = map(np.concatenate, zip(*batches, strict=True))
        if sorted(numbers) != list(range(len(split))) or np.any(numbers % _CLASSES != labels):
            sys.exit("an image was left out, repeated or wrongly labelled")


if __name__ == "__main__":
    _require_every_image_once(sys.argv[1])
