"""`export --int8`: choose a quantisation on training images, then check it on held-out ones."""

import copy
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import mxnet as mx
import numpy as np
from onnx import ModelProto
from tabulate import tabulate

from resattn.base.errors import DataError, EngineError
from resattn.data.dataset import open_dataset
from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.evaluate import evaluate
from resattn.inference.evaluation.result import Evaluation
from resattn.inference.export.onnx.checks import logits_session, to_pixels
from resattn.inference.export.onnx.ood import match_threshold
from resattn.inference.export.onnx.quantization import fold_constants, quantize_static, quantize_weights
from resattn.inference.export.options import DEFAULT_MAX_DROP, ExportOptions
from resattn.inference.trained_model import TrainedModel
from resattn.model.held_out import as_trained
from resattn.training.loaders import make_loader

_SAMPLE = 128  # training images: half calibrate, and half choose the method
_BATCH = 4
# Static quantisation changes the outputs more than int8 weights do, so it must pay for that in speed.
_MAX_STATIC_ERROR, _MAX_STATIC_TIME = 0.05, 0.9
_NAMES = {"static": "int8 static", "weights": "int8 weights"}


@dataclass(frozen=True)
class MeasuredModel:
    name: str
    proto: ModelProto
    seconds: float  # for one image on one thread
    evaluation: Evaluation | None


@dataclass(frozen=True)
class Quantized:
    before: MeasuredModel
    after: MeasuredModel
    notes: list[str]

    def report(self, other_bytes: int) -> str:
        """`other_bytes` are what the file holds beside the net."""
        rows = []
        for variant in self.before, self.after:
            size = f"{(variant.proto.ByteSize() + other_bytes) / 1e6:.2f} MB"
            score = str(variant.evaluation.score) if variant.evaluation else "not measured"
            rows.append([variant.name, size, f"{variant.seconds * 1e3:.2f} ms", score])
        evaluation = self.after.evaluation
        headers = ["", "size", "latency, 1 thread", f"score on {evaluation.subject}" if evaluation else "score"]
        return "\n".join([tabulate(rows, headers, "plain"), *self.notes])


def quantize(model: TrainedModel, proto: ModelProto, options: ExportOptions, path: Path) -> Quantized:
    """The held-out images only decide whether the result is accepted."""
    notes = []
    try:
        baseline = _evaluate(model, proto, options.data)
    except (DataError, EngineError) as error:
        if options.data or options.max_drop is not None:
            raise
        baseline = None
        cause = f"{model.info['data']} cannot be scored ({error})" if model.info["data"] else "the net has no data"
        notes.append(f"The accuracy was NOT checked: {cause}. Give labelled images with --data.")
    method, quantized, reason = _choose(model, fold_constants(proto), options)
    if model.detector and len(images := _training_images(model, options.data)) > 1:
        match_threshold(proto, quantized, list(_batches(images)))
    evaluation = _evaluate(model, quantized, options.data) if baseline else None
    before = MeasuredModel("float32", proto, _latency(model, proto), baseline)
    after = MeasuredModel(_NAMES[method], quantized, _latency(model, quantized), evaluation)
    if baseline and evaluation:
        limit = DEFAULT_MAX_DROP if options.max_drop is None else options.max_drop
        if not (drop := _drop(baseline, evaluation)) <= limit + 1e-6:
            remedy = "try --int8-method weights, or raise it" if method == "static" else "raise it, or export float32"
            raise EngineError(
                f"{path}: not written: with {after.name}, {baseline.score.metric.name} on {baseline.subject} goes from "
                f"{baseline.score.value:.4g} to {evaluation.score.value:.4g}, a drop of {drop:.4g}; "
                f"--max-drop is {limit:g}: {remedy}"
            )
        notes.append(f"The score was used only to check that it drops by at most {limit:g} (--max-drop).")
        notes.append(evaluation.note)
    return Quantized(before, after, list(filter(None, [reason, *notes])))


def _choose(model: TrainedModel, proto: ModelProto, options: ExportOptions) -> tuple[str, ModelProto, str]:
    """The method, its model, and the reason for it."""
    if options.int8_method == "weights":
        return "weights", quantize_weights(proto), ""
    images = _training_images(model, options.data)
    if len(images) < 2:
        if options.int8_method == "static":
            raise EngineError(f"{model.path}: static quantisation needs its training set; name that with --data")
        return "weights", quantize_weights(proto), "Static quantisation was not tried: it needs the training set."
    if options.int8_method == "static":
        return "static", quantize_static(proto, _batches(images)), f"Calibrated on {len(images)} training images."
    calibration, trial = images[::2], images[1::2]
    try:
        candidates = {"static": quantize_static(proto, _batches(calibration)), "weights": quantize_weights(proto)}
    except EngineError as error:
        return "weights", quantize_weights(proto), f"{error}."
    expected = _logits(proto, trial)
    errors = {name: _relative_error(_logits(each, trial), expected) for name, each in candidates.items()}
    seconds = {name: _latency(model, each) for name, each in candidates.items()}
    is_static = errors["static"] <= _MAX_STATIC_ERROR and seconds["static"] <= _MAX_STATIC_TIME * seconds["weights"]
    method = "static" if is_static else "weights"
    figures = [f"{_NAMES[name]} {errors[name]:.1%} and {seconds[name] * 1e3:.2f} ms" for name in candidates]
    reason = f"Chosen by logit error and latency on {len(trial)} training images: {'; '.join(figures)}."
    return method, candidates[method], reason


def _training_images(model: TrainedModel, data: Path | None) -> np.ndarray:
    """A sample, as the ONNX model takes it. `data` serves if it is the run's own set, which may have moved."""
    transform = model.spec.transform
    for prefix in filter(None, [model.info["data"], data]):
        with suppress(DataError, OSError):
            dataset = open_dataset(prefix, [model.objective.form], model.objective.form.task)
            if model.checkpoint and (unchanged := as_trained(dataset, model.checkpoint)):
                split = unchanged.for_training()[0]
                sample = split.subset(np.array(split.spread(_SAMPLE)))
                batches = make_loader(unchanged, _BATCH, Cluster(mx.cpu()), transform).validation(sample)
                return np.concatenate([to_pixels(batch.asnumpy(), transform) for batch, _ in batches])
    return np.zeros(0)


def _evaluate(model: TrainedModel, proto: ModelProto, data: Path | None) -> Evaluation:
    """As `resattn evaluate` does it, with ONNX Runtime in place of MXNet."""
    run = logits_session(proto)

    def network(images: mx.nd.NDArray) -> mx.nd.NDArray:
        pixels = to_pixels(images.asnumpy(), model.spec.transform)
        return mx.nd.array(np.concatenate([run(batch)[-1] for batch in _batches(pixels)]))

    exported = copy.copy(model)
    exported.device, exported.dtype, exported.network = mx.cpu(), "float32", network
    exported.detector = None  # or evaluation would run MXNet's net, for its features
    return evaluate(exported, Cluster(mx.cpu()), data, None, False)


def _drop(before: Evaluation, after: Evaluation) -> float:
    """A regression's error counts in standard deviations of its targets."""
    change = (before.score.value - after.score.value) / float(np.mean(before.objective.unit))
    return change if before.score.metric.higher_is_better else -change


def _logits(proto: ModelProto, images: np.ndarray) -> np.ndarray:
    run = logits_session(proto)
    return np.concatenate([run(batch)[-1] for batch in _batches(images)])


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The RMS error, over how much the logits vary from image to image."""
    return float(np.sqrt(np.mean((found - expected) ** 2) / max(expected.var(axis=0).mean(), 1e-12)))


def _latency(model: TrainedModel, proto: ModelProto) -> float:
    """The median of this thread's CPU time, which other programs disturb less than the clock's."""
    run = logits_session(proto, threads=1)
    image = np.random.default_rng(0).uniform(0, 255, (1, 3, *model.spec.transform.size)).astype(np.float32)
    seconds = []
    for _ in range(11):
        start = time.thread_time()
        run(image)
        seconds.append(time.thread_time() - start)
    return float(np.median(seconds))


def _batches(images: np.ndarray) -> Iterator[np.ndarray]:
    return (images[start : start + _BATCH] for start in range(0, len(images), _BATCH))
