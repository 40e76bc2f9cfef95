"""Give a trained run its threshold for unknown images."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from resattn.base.errors import EngineError
from resattn.base.messages import counted
from resattn.base.outputs import check_outputs
from resattn.data.splits.related import Images
from resattn.data.splits.seen import SeenImages
from resattn.distributed.cluster import Cluster
from resattn.inference.evaluation.eval_data import Chosen, open_split, open_training_split, related_to_training, seen_in
from resattn.inference.evaluation.eval_sources import Reading
from resattn.inference.trained_model import TrainedModel
from resattn.model.ood import ClassStatistics, Detector, fewest_held_out
from resattn.model.ood_file import VERB, wanted_fraction
from resattn.objectives.score import held_out_note
from resattn.training.loaders import make_loader

# More training images than this would cost time, and hardly move the statistics.
_MOST_IMAGES, _FEWEST_OF_A_CLASS = 5000, 10


class TooFewImagesError(EngineError):
    """There are not enough held-out images for so small a fraction."""


def set_threshold(
    model: TrainedModel,
    fraction: float,
    data: str | Path | None = None,
    split_name: str | None = None,
    reading: Reading | None = None,
) -> Detector:
    """Class statistics from the run's training images, and the threshold from images that it never saw."""
    if not model.checkpoint:
        raise EngineError(f"{model.path}: a pretrained net comes without its training images; fit it to yours first")
    check_outputs(VERB, [model.detector_path])
    cluster = Cluster(model.device)
    chosen = open_split(model, data, split_name, reading or Reading())
    chosen, seen, known = seen_in(model, chosen, cluster)
    held_out = chosen.subset(~seen & ~chosen.is_of_other_class)
    if len(held_out.split):  # relatives of training images look more familiar than new images will
        held_out = held_out.subset(~related_to_training(model, held_out))
    independent = Images.of(held_out.split).groups.max() + 1 if len(held_out.split) else 0
    if independent < fewest_held_out(fraction):
        raise TooFewImagesError(
            f"{chosen.dataset.prefix}: it has {counted(independent, 'independent held-out image')}, and flagging "
            f"{100 * fraction:g}% takes {fewest_held_out(fraction)}; give `resattn {VERB}` more with --data"
        )
    if not known.is_complete:
        print(f"warning: {held_out_note(0, None, is_known=False)}", file=sys.stderr)
    training = open_training_split(model, chosen.dataset)
    training = training.subset(~SeenImages.of(held_out.split).among(training.split))
    if not len(training.split):
        raise EngineError(f"{training.dataset.prefix}: it no longer holds the run's training images")
    strata = training.split.strata
    sample = _stratified_sample(strata)
    features = np.concatenate([features for _, features in _outputs(model, training.subset(sample), cluster)])
    statistics = ClassStatistics.of(features, strata[sample])
    distances, margins = [], []
    for logits, features in _outputs(model, held_out, cluster):
        distances.append(statistics.distances(features))
        margins.append(model.objective.margins(logits))
    detector = Detector.of(statistics, np.concatenate(distances), np.concatenate(margins), fraction, independent)
    model.store_detector(detector)
    return detector


def restore_threshold(run: Path, cluster: Cluster) -> None:
    """A threshold holds for one set of weights, so a run that has trained on needs a new one."""
    if cluster.rank or not (fraction := wanted_fraction(run)):
        return
    model = TrainedModel(run, cluster.device)
    if not model.detector:
        print(try_threshold(model, fraction), flush=True)


def try_threshold(model: TrainedModel, fraction: float) -> str:
    """Set it from the run's validation images if they are enough, and return a line about it."""
    try:
        return f"Unknown images: the threshold {set_threshold(model, fraction)}"
    except TooFewImagesError as error:
        return f"Unknown images: not flagged. {error}"


def _stratified_sample(strata: np.ndarray) -> np.ndarray:
    """Mark the same number of each class, at random, or all of a smaller class."""
    order = np.lexsort([np.random.default_rng(0).random(len(strata)), strata])
    rank_in_class = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    marked = np.zeros(len(strata), bool)
    marked[order] = rank_in_class < max(_MOST_IMAGES // len(np.unique(strata)), _FEWEST_OF_A_CLASS)
    return marked


def _outputs(model: TrainedModel, chosen: Chosen, cluster: Cluster) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    loader = make_loader(chosen.dataset, model.batch_size, cluster, model.spec.transform)
    return (model.logits_and_features(images) for images, _ in loader.validation(chosen.split))
