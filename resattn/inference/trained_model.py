"""A model rebuilt from its checkpoint alone, or a pretrained net as it was published."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock

from resattn.base.checkpoint_files import IMAGES, INFO, WEIGHTS
from resattn.base.errors import EngineError, NetError
from resattn.base.spelling import suggestion
from resattn.data.images import Storage, StoredImage
from resattn.data.preprocessor import Preprocessor
from resattn.data.transform import EvalTransform
from resattn.inference.image_files import AnyImage, stored
from resattn.loop.state_dict import load_parameters
from resattn.loop.task import Batch, Network, forward, infer
from resattn.model.checkpoint import STORE, Checkpoint, find_checkpoint, read_checkpoint
from resattn.model.closing_score import score_path
from resattn.model.ood import Detector
from resattn.model.ood_file import detector_path, read_detector, write_detector
from resattn.model.spec import ModelSpec
from resattn.net.architecture import Architecture
from resattn.net.compile import compile_frozen
from resattn.net.fused.precision import precision_notes, uses_bfloat16
from resattn.net.graph.internals import release_weights
from resattn.net.graph.nodes import trace
from resattn.net.graph.stored import features_of, subnet, with_features
from resattn.net.registry import ENTRIES
from resattn.net.weights.loading import imagenet_classifier
from resattn.objectives.classification import Classification

_PIXELS_IN_A_BATCH = {"cpu": 8 * 224 * 224, "gpu": 16 * 224 * 224}  # a CPU is fastest while the maps fit its cache
_LARGEST_BATCH = 64


def run_of(checkpoint: Path) -> Path:
    """The run's folder, or the checkpoint itself if it was copied out of its run."""
    if checkpoint.parent.name == STORE:
        return checkpoint.parent.parent
    is_copied_link = checkpoint.name in ("best", "last") and (checkpoint.parent / STORE).is_dir()  # as by `cp -rL`
    return checkpoint.parent if is_copied_link else checkpoint


class TrainedModel:
    """`name` is a run's folder, which means its best checkpoint, or one checkpoint.

    Where no such path exists, it may be a pretrained net's name, or NAME:WEIGHTS, for ImageNet's classes.
    """

    path: Path
    info: dict[str, Any]
    spec: ModelSpec
    checkpoint: Checkpoint | None = None  # the files that say what it was trained on

    def __init__(self, name: str | os.PathLike[str], device: mx.Context, bfloat16: bool | str = False) -> None:
        self.device = device
        self.aliases: list[list[str]] = []  # if there are any, the other names by which data may call each class
        net, _, weights = os.fspath(name).partition(":")
        published = [] if os.path.lexists(name) or "/" in net else [n for n in ENTRIES if ENTRIES[n].published]
        if net.lower() in published:
            self._open_pretrained(net.lower(), weights or "auto")
            self.path = Path(name)
        elif hint := suggestion(net, published):
            raise EngineError(f"{os.fspath(name)}: no such folder or pretrained net{hint}")
        else:
            checkpoint = read_checkpoint(find_checkpoint(name))
            self.path, self.info, self._weights = checkpoint.path, checkpoint.info, checkpoint.files[WEIGHTS]
            self.spec = ModelSpec.of(checkpoint)
            self.checkpoint = checkpoint.only(INFO, IMAGES)
        self.objective = self.spec.objective
        self.dtype, self.bfloat16 = "float32", uses_bfloat16(bfloat16, device)

    def use_training_precision(self) -> None:
        """For a teacher, where speed counts for more than the last digits. Call it before the first prediction."""
        options = self.info["options"]
        self.dtype = "float16" if options.get("float16") and self.device.device_type == "gpu" else "float32"
        self.bfloat16 = bool(options.get("bfloat16")) and uses_bfloat16("auto", self.device)

    def build(self, device: mx.Context | None = None) -> HybridBlock:
        """A new copy of the net, in float32 and not hybridized. Its parameters have no gradients."""
        if not self.checkpoint:
            return imagenet_classifier(*self._published, device or self.device)[0]
        net = self.spec.architecture.build(self.spec.transform.size, device or self.device, blank=True)
        load_parameters(net, self._weights)
        return net

    @cached_property
    def network(self) -> Network:
        """In float32, unless the caller chose another precision, so that every machine and export gives one answer."""
        return self._compiled(lambda net: net)

    @cached_property
    def features(self) -> Network:
        return self._compiled(features_of)

    @cached_property
    def network_with_features(self) -> Network:
        """Gives the logits and the features from one pass."""
        return self._compiled(lambda net: subnet(net, with_features(trace(net))))

    @cached_property
    def detector(self) -> Detector | None:
        """Of unknown images, if these weights have been given a threshold."""
        return read_detector(self.detector_path) if self.checkpoint else None

    @cached_property
    def detector_path(self) -> Path:
        return detector_path(run_of(self.path), self._weights)

    @cached_property
    def score_path(self) -> Path:
        return score_path(run_of(self.path), self._weights)

    def store_detector(self, detector: Detector) -> None:
        write_detector(self.detector_path, detector)
        self.detector = detector

    @property
    def batch_size(self) -> int:
        return self.info["options"]["batch_size"]

    def batches(self, images: Iterable[AnyImage | StoredImage] | AnyImage) -> Iterator[mx.nd.NDArray]:
        """Images as the net sees them. Only one batch is in memory at a time."""
        remaining = stored(images, self.spec.storage)
        while batch := list(islice(remaining, self._preprocessor.batch_size)):
            yield self._preprocessor(batch)

    def run(self, network: Network, images: Iterable[AnyImage] | AnyImage) -> Iterator[np.ndarray]:
        for batch in self.batches(images):
            yield infer(network, batch, self.dtype)

    def logits(self, batch: mx.nd.NDArray) -> np.ndarray:
        return infer(self.network, batch, self.dtype)

    def logits_and_features(self, batch: mx.nd.NDArray) -> tuple[np.ndarray, np.ndarray]:
        logits, features = forward(self.network_with_features, Batch((batch,), ()), self.dtype)
        return logits.asnumpy(), features.asnumpy()

    def logits_and_unknown_scores(self, batch: mx.nd.NDArray) -> tuple[np.ndarray, np.ndarray | None]:
        """A score above 0 means unknown. Without a threshold there are none."""
        if not self.detector:
            return self.logits(batch), None
        logits, features = self.logits_and_features(batch)
        return logits, self.detector.scores(logits, features)

    def _open_pretrained(self, model: str, weights: str) -> None:
        from resattn.net.zoo.gluoncv_models import imagenet_aliases

        try:
            net, expected, classes = imagenet_classifier(model, weights, mx.cpu())
        except NetError as error:  # the verbs that use a model have no such flag
            raise NetError(str(error).replace("--pretrained that folder", f"{model}:FOLDER as the model")) from error
        transform = EvalTransform(
            expected.size, expected.mean, expected.std, True, expected.crop_ratio, expected.interpolation
        )
        transform = replace(transform, crop_mode=expected.crop_mode)
        architecture = Architecture(model, len(classes), photo=True)
        self.spec = ModelSpec(Classification(classes, Classification.losses[0]), architecture, transform, Storage())
        self.info = {"run": model, "data": None, "options": {"batch_size": 16, "fused": True}}
        is_path = weights != "auto" and os.path.exists(weights)  # the caller may change the working directory
        self._published = model, os.path.abspath(weights) if is_path else weights
        self.aliases = imagenet_aliases()
        release_weights(net)  # it only showed that the weights fit; `build` reads them again

    @cached_property
    def _preprocessor(self) -> Preprocessor:
        return Preprocessor(self.spec.transform, self._images_at_a_time, self.device)

    @property
    def _images_at_a_time(self) -> int:
        pixels = _PIXELS_IN_A_BATCH[self.device.device_type]
        return int(np.clip(pixels // np.prod(self.spec.transform.size), 1, _LARGEST_BATCH))

    def _compiled(self, part: Callable[[HybridBlock], HybridBlock]) -> Network:
        """`part` picks what to run from a new copy of the net."""
        for note in precision_notes(self.bfloat16):
            print(note, file=sys.stderr)
        net = self.build()
        if self.dtype != "float32":
            net.cast(self.dtype)
        fused = self.info["options"].get("fused", False)
        network = compile_frozen(part(net), self.spec.transform.size, fused, self.bfloat16, consume=True)
        return _in_parts(network, self._images_at_a_time) if self.device.device_type == "cpu" else network


def _in_parts(network: Network, size: int) -> Network:
    """Scoring keeps the run's batch size, on which a loss may depend, while the net holds the maps of fewer images."""

    def run(images: mx.nd.NDArray) -> Any:
        if len(images) <= size:
            return network(images)
        parts = [forward(network, Batch((images[at : at + size],), ())) for at in range(0, len(images), size)]
        return [mx.nd.concat(*each, dim=0) for each in zip(*parts, strict=True)]

    return run
