"""Reading and augmenting an epoch on the CPU, in images a CPU-second, against MXNet's ImageRecordIter."""

from functools import partial
from pathlib import Path

from benchmarks.harness import RESATTN, STEPS, Bench, history, peer, show

_IMAGES, _PHOTOS = 50_000, 3200


def run(bench: Bench) -> None:
    def speed(*arguments: object) -> float:
        return bench.run(*peer("loading", *arguments)).answer

    cifar, parts = bench.noise(_IMAGES), bench.folder / "parts"
    works = {
        "CIFAR at batch 32": (cifar, 32, 32),
        "CIFAR at batch 500": (cifar, 500, 32),
        "photos of 341 x 256 to 224, at batch 32": (bench.packed_photos(_PHOTOS), 32, 224),
    }
    for title, work in works.items():
        found = bench.interleaved({reader: partial(speed, reader, *work) for reader in ("dali", "mxnet")})
        show(title, found["dali"], 0)
        show("  speed over ImageRecordIter", found["dali"] / found["mxnet"])
    for part in range(4):
        for ending in "rec", "idx":
            Path(f"{parts}_{part}.{ending}").symlink_to(f"{bench.noise(_IMAGES // 4)}_train.{ending}")
    found = bench.interleaved({data.name: partial(speed, "dali", data, 32, 32) for data in (cifar, parts)})
    show("CIFAR from four parts, speed over one file's", found[parts.name] / found[cifar.name])
    show("% of Attention-56's steps spent waiting for data", [100 * _waiting(bench) for _ in range(bench.rounds)])


def _waiting(bench: Bench) -> float:
    """Without the pipeline's start, which an epoch of real length pays once."""
    flags = ["--steps", 3 * STEPS, "--log-steps", STEPS, "--lr", 0.001, "--save-dir", folder := bench.new_run()]
    bench.run(*RESATTN, "train", "--data", bench.noise(_IMAGES), *flags)
    early, late = history(folder)[:2]
    return (late["data_wait"] * late["time"] - early["data_wait"] * early["time"]) / (late["time"] - early["time"])
