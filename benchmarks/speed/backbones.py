"""Fine-tuning and predicting at 224 pixels and batch 16, in images a CPU-second, against timm on tuned PyTorch.

Ours fine-tunes through the whole trainer, where the peer is fed from memory. Both predict from JPEG files.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.harness import ON_GPU, RESATTN, Bench, Throughput, peer, show
from benchmarks.pytorch import FasterTorchMode, compare, precisions, torch_peer

_FINE_TUNED = ("resnet50_v1b", "efficientnet_b0", "convnext_tiny")
_PREDICTING = (*_FINE_TUNED, "vit_base_patch16_224")
_BATCH, _PERIOD = 16, 20 if ON_GPU else 1
_FIRST, _LAST = 2 * _PERIOD, 5 * _PERIOD


def run(bench: Bench) -> None:
    throughput = partial(bench.throughput, batch=_BATCH, first=_FIRST, last=_LAST)
    records, photos = bench.packed_photos(_BATCH * (_LAST + 1)), bench.photos((500, 375), _BATCH)
    train = [*RESATTN, "train", "--data", records, "-b", _BATCH, "--log-steps", _PERIOD]
    train += "--pretrained --optimizer adamw --lr 1e-4".split()

    def fine_tune(model: str, bfloat16: int) -> Throughput:
        return throughput(*train, "--model", model, f"--bfloat16={bfloat16}", "--save-dir", bench.new_run())

    def predict(model: str, bfloat16: int) -> Throughput:
        return throughput(*peer("predicting", model, photos, "--bfloat16", bfloat16))

    def measure(work: str, model: str, ours: Callable[[str, int], Throughput], *flags: object) -> None:
        loop = torch_peer("loop", model.removesuffix("_v1b"), "--period", _PERIOD, *flags)
        for title, bfloat16 in precisions(f"{work} {model}"):
            torch = FasterTorchMode(partial(throughput, *loop, "--bfloat16", bfloat16))
            found = bench.interleaved({"ours": partial(ours, model, bfloat16), "torch": torch})
            show(title, found["ours"][:, 0], 1)
            compare(found["ours"], torch, found["torch"])

    for model in _FINE_TUNED:
        measure("fine-tuning", model, fine_tune, "--batch", _BATCH)
    for model in _PREDICTING:
        measure("predicting with", model, predict, "--photos", photos)
