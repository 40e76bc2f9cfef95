"""How often a heat map peaks inside the digit's box, on `clutter`. Each round has a set and a seed of its own."""

import io
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import resattn
from benchmarks.harness import RESATTN, Bench, history, show
from resattn.data.dataset import open_dataset

# The flags beside the config, and the methods that can explain the net.
NETS = {
    "attention_pointer": ("", ("masks", "gradcam")),
    "attention_pointer without its mask": ("--masks 0", ("gradcam",)),
    "attention_mini": ("--model attention_mini --width 0.5", ("masks", "gradcam")),
}


def split_with_boxes(prefix: str | Path) -> tuple[list[bytes], np.ndarray]:
    """The test images, and the left, top, right and bottom of each."""
    split, lines = open_dataset(prefix).split("test"), Path(f"{prefix}_test.boxes").read_text().splitlines()
    return list(map(split.image, range(len(split)))), np.array(list(map(json.loads, lines)))


def peaks_inside(heat: np.ndarray, boxes: np.ndarray) -> float:
    rows, columns = np.unravel_index(heat.reshape(len(heat), -1).argmax(axis=1), heat.shape[1:])
    left, top, right, bottom = boxes.T
    return float(np.mean((left <= columns) & (columns < right) & (top <= rows) & (rows < bottom)))


def run(bench: Bench) -> None:
    found = defaultdict(list)
    for seed in range(1, bench.rounds + 1):
        resattn.pack(prefix := bench.folder / "clutter", "clutter", seed=seed, report=lambda *_: None)
        images, boxes = split_with_boxes(prefix)
        ink = np.array([np.asarray(Image.open(io.BytesIO(each)).convert("L")) for each in images], np.float32)
        found["the most ink: peak in the box, %"].append(
            100 * peaks_inside(gaussian_filter(ink, (0, 4, 4), mode="constant"), boxes)
        )
        for name, (flags, methods) in NETS.items():
            folder, recipe = bench.new_run(), ["--config", "clutter", "--data", prefix, *flags.split()]
            finished = bench.run(*RESATTN, "train", *recipe, "--seed", seed, "--save-dir", folder)
            model = resattn.load(folder / "last")  # the best one is chosen by the test split
            for method in methods:
                fraction = peaks_inside(model.explain(images, method), boxes)
                found[f"{name}: {method} peak in the box, %"].append(100 * fraction)
            found[f"{name}: accuracy, %"].append(100 * history(folder)[-1]["val_accuracy"])
            found[f"{name}: CPU-seconds"].append(finished.cpu_seconds)
    for title, values in found.items():
        show(title, values, 1)
