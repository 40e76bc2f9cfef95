"""Score a trained model on a split, on any number of workers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data.dataset import Dataset, Split, open_dataset
from engine.classify.feed import validation_batches
from engine.classify.losses import ClassLoss
from engine.classify.metrics import make_metrics, predicted_classes, softmax
from engine.classify.training import make_loader
from engine.cluster.interface import Cluster
from engine.config.classifier import METRICS
from engine.errors import EngineError
from engine.loop.tally import score
from engine.loop.task import Arrays, Metric, Network, Progress
from engine.trained.model import TrainedModel


@dataclass(frozen=True)
class Evaluation:
    split_name: str
    split: Split
    classes: list[str]
    values: dict[str, float]
    confusion: np.ndarray  # a row for each true class
    truth: np.ndarray  # for each image, in the split's order
    predicted: np.ndarray
    confidence: np.ndarray  # its probability or, for a regressor, how far the output is from the truth

    def per_class(self) -> list[dict[str, Any]]:
        from sklearn.metrics import precision_recall_fscore_support

        labels = range(len(self.classes))
        columns = precision_recall_fscore_support(self.truth, self.predicted, labels=labels, zero_division=0)
        rows = zip(self.classes, *(column.tolist() for column in columns), strict=True)
        return [dict(zip(("class", "precision", "recall", "f1", "images"), row, strict=True)) for row in rows]

    def worst_mistakes(self, count: int) -> list[int]:
        wrong = np.flatnonzero(self.predicted != self.truth)
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")][:count].tolist()


def evaluate(
    model: TrainedModel, cluster: Cluster, data: str | None, split_name: str | None, mirror: bool
) -> Evaluation:
    """By default on what the run validated on. With `mirror`, each image's outputs are averaged with its mirror's."""
    config, classes = model.config, model.description.classes
    dataset = open_dataset(data or model.checkpoint.info["data"])
    split_name, split = _choose_split(dataset, split_name, is_own=data is None)
    numbers = _model_numbers(split, dataset, classes)
    cluster.require_same({"the data": split.fingerprint(), "the checkpoint": model.checkpoint.info["run"]})
    unfit = ("top5", "auc") if config.is_regression else ()
    names = [name for name in METRICS if name not in unfit and (name != "kappa" or dataset.ordered)]
    metrics = [*make_metrics(names, len(classes)), Metric("decisions", _decisions, summarize=lambda rows: rows)]
    loader = make_loader(model.description, dataset, replace(config, workers=2), cluster)
    network = _mirrored(model.network) if mirror else model.network
    batches = validation_batches(loader, split, len(classes), numbers)
    values = score(network, batches, ClassLoss(config, cluster), metrics, Progress(0, 1, 1), cluster, model.dtype)
    confusion, (predicted, confidence) = (
        np.rint(values.pop("confusion")).astype(int),
        np.array(values.pop("decisions")).T,
    )
    return Evaluation(
        split_name, split, classes, values, confusion, numbers[split.labels], predicted.astype(int), confidence
    )


def _choose_split(dataset: Dataset, name: str | None, is_own: bool) -> tuple[str, Split]:
    if name:
        return name, dataset.split(name)
    if dataset.validation_name in dataset.splits:
        return dataset.validation_name, dataset.split(dataset.validation_name)
    return ("held-out", dataset.for_training()[1]) if is_own else ("train", dataset.split("train"))


def _model_numbers(split: Split, dataset: Dataset, classes: list[str]) -> np.ndarray:
    """The model's number for each of the data's classes: by name, or the same where the records have no names."""
    names = dataset.classes if dataset.manifest else [*classes, *dataset.classes[len(classes) :]]
    if strangers := [names[label] for label in np.unique(split.labels) if names[label] not in classes]:
        raise EngineError(f"{dataset.prefix}: the model was not trained on its class {strangers[0]!r}")
    return np.array([classes.index(name) if name in classes else -1 for name in names])


def _decisions(outputs: Arrays, targets: Arrays) -> np.ndarray:
    (scores,), (mass,) = outputs, targets
    confidence = np.abs(scores[:, 0] - mass.argmax(axis=1)) if scores.shape[1] == 1 else softmax(scores).max(axis=1)
    return np.column_stack([predicted_classes(scores, mass.shape[1]), confidence])


def _mirrored(network: Network) -> Network:
    return lambda images: (network(images) + network(images.flip(axis=3))) / 2
