"""Knowledge distillation: `--teacher RUN` blends a trained model's predictions into the student's targets."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.data.sampling import shard
from resattn.data.split import Split
from resattn.data.transform import EvalTransform
from resattn.data.unlabelled import ConcatSplit
from resattn.distributed.cluster import Cluster
from resattn.inference.trained_model import TrainedModel
from resattn.objectives.criterion import Criterion
from resattn.training.loaders import make_loader
from resattn.training.probes.features import Features
from resattn.training.probes.linear import LinearHead, has_dense_head
from resattn.training.train_batches import TrainBatches

_BATCH_SIZE = 16


class Teacher:
    """A trained model, whose predictions come as targets of the student's objective."""

    def __init__(self, run: str, weight: float, student: Criterion, dataset: Dataset, cluster: Cluster) -> None:
        """`weight` is that of its prediction in a labelled image's target. Without a label, it is 1."""
        self._weight = weight
        self._model, self._student = TrainedModel(run, cluster.device), student
        self._model.use_training_precision()
        self._dataset, self._cluster, own = dataset, cluster, self._model.objective
        if own.form.task != student.form.task:
            raise EngineError(f"{run}: this teacher does {own.form.task}, and the data is for {student.form.task}")
        if missing := [name for name in student.names if name not in own.names]:
            raise EngineError(f"{run}: this teacher does not know the {student.item} {missing[0]!r}")
        self._columns = [own.names.index(name) for name in student.names]

    def weigh(self, split: Split, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The labels' part of some targets, and the teacher's weight in each. Past the split's end are no labels."""
        is_known = positions < len(split)
        targets = self._student.targets(split.labels[np.where(is_known, positions, 0)])
        is_known = is_known[:, None] & self._student.is_known(targets)
        weights = np.where(is_known, self._weight, 1).astype(np.float32)
        return (1 - weights) * targets, weights

    def blended_targets(self, split: Split, images: Split) -> np.ndarray:
        """Of unaugmented `images`, which start with the labelled `split`. This process alone computes them."""
        from_labels, weights = self.weigh(split, np.arange(len(images)))
        return from_labels + weights * self.on_split(images, Cluster(self._cluster.device))

    def on_batch(self, images: NDArray, transform: EvalTransform) -> np.ndarray:
        """For a batch of the student's, which is normalised, ordered and sized as `transform` says."""
        own = self._model.spec.transform
        pixels = images * _per_channel(transform.std, images) + _per_channel(transform.mean, images)
        if own.bgr != transform.bgr:
            pixels = pixels.flip(axis=1)
        if pixels.shape[2:] != own.size:
            pixels = mx.nd.contrib.BilinearResize2D(pixels, height=own.size[0], width=own.size[1], align_corners=False)
        normalised = (pixels - _per_channel(own.mean, images)) / _per_channel(own.std, images)
        return self._as_targets(self._model.logits(normalised))

    def seconds_an_image(self, transform: EvalTransform) -> float:
        images = mx.nd.zeros((4, 3, *transform.size), self._cluster.device)
        self.on_batch(images, transform)  # this one allocates
        start = time.perf_counter()
        self.on_batch(images, transform)
        return (time.perf_counter() - start) / len(images)

    def on_split(self, split: Split, cluster: Cluster) -> np.ndarray:
        """For unaugmented images, as the teacher validates. The cluster's workers share them."""
        own = split.subset(np.array(shard(len(split), cluster.rank, cluster.size), int))
        logits = b"".join(cluster.gather(self._logits_of(own).tobytes() if len(own) else b""))
        return self._as_targets(np.frombuffer(logits, np.float32).reshape(len(split), -1))

    def _logits_of(self, split: Split) -> np.ndarray:
        model = self._model
        loader = make_loader(self._dataset, _BATCH_SIZE, self._cluster, model.spec.transform)
        loader, net = replace(loader, rank=0, size=1), model.build()
        if has_dense_head(net):  # then the feature cache serves, and `fit` has already filled it for its own images
            fused = model.info["options"].get("fused", False)
            features = Features(net, model.spec.architecture, loader, self._cluster, fused, model.bfloat16)
            head = LinearHead.of(net)
            return np.einsum("nf,of->no", features.of(split), head.weight) + head.bias  # BLAS's bits vary by shard
        logits = []
        for images, _ in loader.validation(split):
            logits.append(model.logits(images))
            self._cluster.note_progress()
        return np.concatenate(logits)

    def _as_targets(self, logits: np.ndarray) -> np.ndarray:
        own = self._model.objective
        predictions = own.for_each_name(own.predict(logits))
        return self._student.taught_targets(predictions[:, self._columns])


@dataclass(kw_only=True)
class DistilledBatches(TrainBatches):
    """The labelled images and then the unlabelled ones, with the teacher's predictions blended into their targets."""

    teacher: Teacher
    unlabelled: Split | None
    cached: np.ndarray | None = None  # the teacher's targets of all images, unless it sees each batch

    @cached_property
    def images(self) -> Split:
        return ConcatSplit(self.split, self.unlabelled)

    def targets(self, images: NDArray, labels: np.ndarray, lam: float | None) -> np.ndarray:
        def mixed(values: np.ndarray) -> np.ndarray:
            return values if lam is None else lam * values + (1 - lam) * values[::-1]

        from_labels, weights = self.teacher.weigh(self.split, labels)
        if self.cached is not None:
            return mixed(from_labels + weights * self.cached[labels])
        return mixed(from_labels) + mixed(weights) * self.teacher.on_batch(images, self.loader.transform)

    def plain_targets(self) -> np.ndarray:
        return self.teacher.blended_targets(self.split, self.images)


def with_teacher(batches: TrainBatches, config: Config, dataset: Dataset, cluster: Cluster) -> DistilledBatches:
    teacher = Teacher(config.teacher, config.teacher_weight, batches.objective, dataset, cluster)
    distilled = DistilledBatches(**vars(batches), teacher=teacher, unlabelled=dataset.unlabelled)
    if config.teacher_cache:
        distilled.cached = teacher.on_split(distilled.images, cluster)
    return distilled


def _per_channel(values: tuple[float, ...], like: NDArray) -> NDArray:
    return mx.nd.array(values, like.context).reshape((1, 3, 1, 1))
