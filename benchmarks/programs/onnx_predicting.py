"""Predict for a folder's photos with an exported model, and print a line after each pass, without end."""

import argparse
import itertools
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

Run = Callable[[np.ndarray], object]


def onnx_runtime(model: Path) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return lambda images: session.run(None, {session.get_inputs()[0].name: images})


def open_vino(model: Path, shape: tuple[int, ...], bfloat16: bool) -> Run:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape(shape)  # a static shape gets faster kernels
    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32"}
    request = core.compile_model(graph, "CPU", config | {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    return lambda images: request.infer(images, share_inputs=True)


def read(file: Path, transform: dict) -> np.ndarray:
    """The centre crop, channels first. Only the part that is kept is resized."""
    image = Image.open(file)
    side = min(image.size) * transform["crop_ratio"]
    left, top = (image.width - side) / 2, (image.height - side) / 2
    kind = Image.Resampling[transform["interpolation"].upper()]
    crop = np.asarray(image.resize(transform["size"], kind, (left, top, left + side, top + side)))
    planes = crop.transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= np.array(transform["mean"], np.float32)[:, None, None]
    planes /= np.array(transform["std"], np.float32)[:, None, None]
    return planes


def main(args: argparse.Namespace) -> None:
    shape, files = (args.batch, 3, *args.transform["size"]), sorted(args.photos.glob("*/*"))
    run = open_vino(args.model, shape, args.bfloat16) if args.runtime == "OpenVINO" else onnx_runtime(args.model)
    for number in itertools.count(1):
        for start in range(0, len(files), args.batch):
            run(np.stack([read(file, args.transform) for file in files[start : start + args.batch]]))
        print(f"Step {number},", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=("ONNX Runtime", "OpenVINO"))
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("transform", type=json.loads, help="the fields of EvalTransform")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--bfloat16", type=int, default=0)
    main(parser.parse_args())
