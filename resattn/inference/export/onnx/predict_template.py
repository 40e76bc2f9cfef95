"""Predict with the ONNX model beside this file: python THIS_FILE [--heat-maps FOLDER [--target NAME]] IMAGE...

It needs onnxruntime, NumPy and Pillow 11.3 or later. Each line of output has a file, its class and the probability,
between tabs, and then `known` or `unknown` if the model has a threshold for images unlike its training images.
Several tags or quantities are joined by |. An unreadable file is named, and the status is then 1.
For a model with an attention head, --heat-maps draws where it looked, into new files in that folder.

In a program, `Predictor().predict(path)` gives the model's outputs. Images are read as `resattn predict` reads them.
"""

import argparse
import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from resattn.base.errors import DataError
from resattn.data.images import Storage, open_image, read_bytes, store

MODEL = Path(__file__).with_name("model.onnx")


class Predictor:
    def __init__(self, model: Path = MODEL) -> None:
        self.session = onnxruntime.InferenceSession(read_bytes(model), providers=["CPUExecutionProvider"])
        if self.session.get_inputs()[0].name != "image":
            raise DataError("this model was exported without --preprocess 1")
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.classes, self.objective = json.loads(metadata["classes"]), json.loads(metadata["objective"])
        self.storage = Storage(**json.loads(metadata["storage"]))
        self.attention_view = json.loads(metadata.get("attention", "null"))

    def predict(self, path: str | Path) -> np.ndarray:
        """Probabilities, a grade's rank, or values in the targets' own units."""
        return self.run(path)[0]

    def run(self, path: str | Path) -> tuple[np.ndarray, bool | None]:
        """What `predict` gives, and whether the image is unknown, which is None if the model has no threshold."""
        outputs, others = self._run_on(self._read(path))
        return outputs, bool(others["unknown"]) if "unknown" in others else None

    def heat_map(self, path: str | Path, target: str | None = None) -> Image.Image:
        """What the net saw, in grey, and red where its attention head looked for `target` or the highest output."""
        image, view = self._read(path), self.attention_view
        outputs, others = self._run_on(image)
        sides, seen = np.array(image.size), np.array(view["size"][::-1])
        scales = seen / view["crop_ratio"] / sides
        scales = {"squash": scales, "border": scales.min(), "center": scales.max()}[view["crop_mode"]]
        start = (sides - seen / scales) / 2
        grey = image.convert("L").crop(np.rint([*start, *(sides - start)]).astype(int).tolist())
        first = 0 if self.objective["kind"] == "numbers" else outputs.argmax()
        attention = others["attention"][first if target is None or len(outputs) == 1 else self.classes.index(target)]
        heat = Image.fromarray((180 * attention / attention.max()).astype(np.uint8))
        red = Image.new("RGB", grey.size, "red")
        return Image.composite(red, grey.convert("RGB"), heat.resize(grey.size, Image.Resampling.BILINEAR))

    def _read(self, path: str | Path) -> Image.Image:
        # The model learnt from images as packing stored them, so a resized JPEG is encoded again here too.
        stored, _ = store(read_bytes(Path(path)), self.storage)
        return open_image(stored).convert("RGB")

    def _run_on(self, image: Image.Image) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The model's first output, and the others by their names."""
        first, *others = (each[0] for each in self.session.run(None, {"image": np.asarray(image)}))
        return first, {each.name: value for each, value in zip(self.session.get_outputs()[1:], others, strict=True)}

    def answers(self, outputs: np.ndarray) -> list[tuple[str, float]]:
        """The predicted class or grade, the predicted tags, or every quantity, each with its output."""
        kind = self.objective["kind"]
        if kind == "grades":
            rank = int(np.clip(np.rint(outputs[0]), 0, len(self.classes) - 1))
            return [(self.classes[rank], outputs[0])]
        if kind == "classes":
            chosen = [int(outputs.argmax())]
        elif kind == "tags":
            is_predicted = outputs > np.array(self.objective["thresholds"] or [0.5])
            chosen = [index for index in np.argsort(-outputs, kind="stable") if is_predicted[index]]
        else:
            chosen = list(range(len(outputs)))
        return [(self.classes[index], outputs[index]) for index in chosen]


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Antialiased bilinear, to the bit as packing resizes. Pillow rounds otherwise, and JPEG would magnify that."""
    width, height = size
    transposed = _resized_rows(np.asarray(image), height).swapaxes(0, 1)
    return Image.fromarray(_resized_rows(transposed, width).swapaxes(0, 1))


def _resized_rows(pixels: np.ndarray, count: int) -> np.ndarray:
    """The weights are fixed-point numbers, with as many bits as let the largest fit an int16."""
    step = len(pixels) / count
    radius = max(step, 1)
    centres = (np.arange(count)[:, None] + 0.5) * step
    rows = np.floor(centres - radius).astype(int) + np.arange(int(np.ceil(2 * radius)) + 1)  # [count, taps]
    inside = rows.clip(0, len(pixels) - 1)
    weights = np.maximum(1 - np.abs(rows + 0.5 - centres) / radius, 0) * (rows == inside)
    weights /= weights.sum(axis=1, keepdims=True)
    bits = next((bits for bits in range(21) if round(weights.max() * 2 ** (bits + 1)) >= 2**15), 21)
    total = np.full((count, *pixels.shape[1:]), 2 ** (bits - 1), np.int32)
    for taken, weight in zip(inside.T, np.floor(weights.T * 2**bits + 0.5).astype(np.int32), strict=True):
        total += pixels[taken] * weight[:, None, None]
    return (total >> bits).clip(0, 255).astype(np.uint8)


def _escaped(text: str) -> str:
    """A name may hold a tab, a line break, or bytes that are not UTF-8."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _save_as_new_file(image: Image.Image, folder: Path, stem: str) -> None:
    """Two images may have one name, and no file is ever replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (f"{stem}-heat{f'-{number}' if number > 1 else ''}.png" for number in itertools.count(1))
    with next(folder / name for name in names if not os.path.lexists(folder / name)).open("xb") as file:
        image.save(file, "PNG")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="IMAGE")
    parser.add_argument("--heat-maps", type=Path, metavar="FOLDER")
    parser.add_argument("--target", metavar="NAME", help="the class, tag or quantity to draw")
    given = parser.parse_intermixed_args(arguments)
    if (folder := given.heat_maps) is None and given.target is not None:
        parser.error("--target needs --heat-maps")
    if folder and folder.is_file():
        parser.error(f"--heat-maps takes a folder, and {folder} is a file")
    try:
        predictor = Predictor()
        if folder and not predictor.attention_view:
            raise DataError("this model has no attention head, so --heat-maps has nothing to draw")
        if given.target is not None and given.target not in predictor.classes:
            raise DataError(f"this model has no output {given.target!r}")
    except DataError as error:
        print(f"{MODEL}: {error}", file=sys.stderr)
        return 2
    status = 0
    for file in given.files:
        try:
            outputs, unknown = predictor.run(file)
        except DataError as error:
            print(f"skipped {_escaped(file)}: {error}", file=sys.stderr)
            status = 1
            continue
        answers = predictor.answers(outputs)
        names = "|".join(name for name, _ in answers)
        values = "|".join(f"{value:.6g}" for _, value in answers)
        flag = [] if unknown is None else ["unknown" if unknown else "known"]
        print(_escaped(file), _escaped(names), values, *flag, sep="\t")
        try:
            if folder:
                _save_as_new_file(predictor.heat_map(file, given.target), folder, Path(file).stem)
        except OSError as error:
            print(f"{_escaped(str(error.filename or folder))}: {error.strerror}", file=sys.stderr)
            return 2
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
