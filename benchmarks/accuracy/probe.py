"""`resattn fit` against frozen ConvNeXt features in PyTorch. --data is a folder with train, and val or test."""

import sys

from huggingface_hub import snapshot_download

from benchmarks.harness import RESATTN, Bench, history, show
from benchmarks.pytorch import torch_peer


def run(bench: Bench) -> None:
    if not (bench.data / "train").is_dir():
        sys.exit(f"{bench.data}: give --data a folder that has class folders in train, and in val or test")
    snapshot_download("timm/convnext_tiny.fb_in22k_ft_in1k", allow_patterns=["config.json", "model.safetensors"])
    script = torch_peer("probe", bench.data)

    def ours() -> tuple[float, float, float]:
        folder = bench.new_run()
        finished = bench.run(*bench.empty_caches(), *RESATTN, "fit", bench.data, "--save-dir", folder)
        return 100 * history(folder)[-1]["val_accuracy"], finished.cpu_seconds, finished.peak_megabytes

    def theirs() -> tuple[float, float, float]:
        finished = bench.run(*script)
        return 100 * finished.answer, finished.cpu_seconds, finished.peak_megabytes

    found = bench.interleaved({"ours": ours, "PyTorch": theirs})
    for name, values in found.items():
        for title, column in zip(("accuracy in %", "CPU-seconds", "peak megabytes"), values.T, strict=True):
            show(f"{name}: {title}", column, 1)
    show("  our CPU time over that", found["ours"][:, 1] / found["PyTorch"][:, 1])
