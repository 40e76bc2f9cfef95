"""The labelled images that a model is scored on: a split of some records, or of any source, packed temporarily."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resattn.base.checkpoint_files import IMAGES
from resattn.base.errors import DataError, EngineError
from resattn.data.dataset import HELD_OUT, Dataset, open_dataset
from resattn.data.records.manifest import read_manifest
from resattn.data.records.record_files import find_records
from resattn.data.records.record_writer import usable_cores
from resattn.data.sources.named import NAMES
from resattn.data.split import Split
from resattn.data.splits.related import Images
from resattn.data.splits.seen import SeenImages
from resattn.distributed.cluster import Cluster
from resattn.distributed.hashing import hashed
from resattn.inference.evaluation.eval_sources import Reading, as_model_names, pack_temporarily, why_unscorable
from resattn.inference.trained_model import TrainedModel, run_of
from resattn.model.held_out import VALIDATION_DATA, as_trained, has_fingerprint, seen_by


class Chosen(NamedTuple):
    dataset: Dataset
    name: str
    split: Split
    numbers: np.ndarray  # the model's for each of the data's names, or -1

    @property
    def is_of_other_class(self) -> np.ndarray:
        """Marks the images whose class the model lacks."""
        labels = self.split.labels
        return self.numbers[labels] < 0 if labels.ndim == 1 else np.zeros(len(labels), bool)

    def subset(self, marked: np.ndarray) -> "Chosen":
        return self if marked.all() else self._replace(split=self.split.subset(np.flatnonzero(marked)))


def open_split(
    model: TrainedModel, data: str | Path | None, name: str | None, reading: Reading, may_fork: bool = True
) -> Chosen:
    if data and _is_source(data):
        dataset, name = pack_temporarily(model, str(data), name, reading, usable_cores() if may_fork else 1)
        split = dataset.split("train")
    else:
        if not (prefix := data or records_of(model.path, model.info)):
            raise EngineError(f"{model.path}: a pretrained net comes without data; name some with --data")
        if given := [option for option, value in vars(reading).items() if value]:
            raise EngineError(f"--{given[0].replace('_', '-')} is for a folder or table, and {prefix} is packed")
        task, manifest = model.objective.form.task, find_records(prefix)[1]
        if manifest and manifest.task != task:
            raise EngineError(f"{prefix}: it was packed for {manifest.task}, and the model was trained for {task}")
        dataset = open_dataset(prefix, [model.objective.form], task)
        dataset, name, split = _choose_split(model, dataset, name, is_own=not data)
    return _matched(model, dataset, name, split)


def open_training_split(model: TrainedModel, nearby: Dataset) -> Chosen:
    """From `nearby` if those are the run's records, which may have moved, and else from where the run read them."""
    assert model.checkpoint
    if own := as_trained(nearby, model.checkpoint):
        return _matched(model, own, "train", own.for_training()[0])
    try:
        chosen = open_split(model, None, "train", Reading())
    except DataError as error:
        raise DataError(f"{error}; the run's training images are needed, so name its records with --data") from error
    if own := as_trained(chosen.dataset, model.checkpoint):
        return chosen._replace(split=own.for_training()[0])
    is_seen = seen_by(model.checkpoint, [chosen.dataset]).among(chosen.split)  # the records were packed anew
    return chosen.subset(is_seen & ~chosen.is_of_other_class)


def records_of(checkpoint: Path, info: dict[str, Any]) -> str | None:
    """The prefix of a run's records. `fit` packs them inside the run, with which they may have been moved."""
    if not (prefix := info.get("data")):
        return None
    inside = run_of(checkpoint) / "data" / Path(prefix).name
    has_moved = not Path(f"{prefix}.json").exists() and Path(f"{inside}.json").exists()
    return str(inside) if has_moved else prefix


def seen_in(model: TrainedModel, chosen: Chosen, cluster: Cluster) -> tuple[Chosen, np.ndarray, SeenImages]:
    """The images with their hashes, those of them that the model has seen, and all that it has seen."""
    split = hashed(chosen.split, cluster, "the data")
    known = seen_by(model.checkpoint, [chosen.dataset]) if model.checkpoint else SeenImages(is_complete=False)
    seen = known.among(split)
    if is_repacked(chosen) and split.groups is not None:
        seen = np.isin(split.groups, split.groups[seen])
    return chosen._replace(split=split), seen, known


def related_to_training(model: TrainedModel, chosen: Chosen) -> np.ndarray:
    """Mark the images that closely resemble the run's training images, if its records are still there."""
    training = None
    with suppress(DataError, EngineError, OSError):
        training = open_training_split(model, chosen.dataset) if model.checkpoint else None
    if not (training and len(training.split)):
        return np.zeros(len(chosen.split), bool)
    labels = np.concatenate([model.objective.renumber(each.split.labels, each.numbers) for each in (training, chosen)])
    return Images.of(training.split, chosen.split, labels=labels).related_to_first(len(training.split))


def groups_note(known: SeenImages, split: Split) -> str:
    """If only one side has groups, new images of a patient that was trained on would pass unnoticed."""
    if len(known.groups) and split.groups is None:
        return "Groups were not compared: the training images had them, so give --group-column or --group-pattern."
    if len(known.hashes) and not len(known.groups) and split.groups is not None:
        return "Groups were not compared: the run did not record any for its training images."
    return ""


def chose_checkpoint(model: TrainedModel, split: Split) -> bool:
    """Whether the model is its run's best, of several that were validated on this split."""
    run, options = model.info.get("run"), model.info["options"]
    if not (model.checkpoint and has_fingerprint(model.info, VALIDATION_DATA, split) and isinstance(run, dict)):
        return False
    periods = options.get("val_period", 1) * run["steps_per_epoch"], options.get("val_steps", 0)
    has_several = any(0 < period < run["total_steps"] for period in periods) or options.get("val_first")
    return bool(has_several and run["total_steps"] and run["best_checkpoint"] == model.path.name)


def is_repacked(chosen: Chosen) -> bool:
    """The run held out a tenth of records that have changed since, so all that is new to it counts as held out."""
    return chosen.name == HELD_OUT and chosen.dataset.held_out is None


def refuse_outputs_in_source(data: str | Path | None, outputs: Iterable[Path | None]) -> None:
    if not (data and Path(data).is_dir() and _is_source(data)):
        return
    for path in filter(None, outputs):
        if path.resolve().is_relative_to(Path(data).resolve()):
            raise EngineError(f"{path}: the next run would read this as part of --data {data}; send it elsewhere")


def _matched(model: TrainedModel, dataset: Dataset, name: str, split: Split) -> Chosen:
    ours = model.objective.names
    # Records without a manifest have no names, and go by number.
    names = as_model_names(model, dataset.classes) if dataset.manifest else ours[: len(dataset.classes)]
    names += dataset.classes[len(names) :]
    if cause := why_unscorable(model, split.labels, names):
        raise EngineError(f"{dataset.prefix}: {cause}")
    numbers = {each: number for number, each in enumerate(ours)}
    return Chosen(dataset, name, split, np.array([numbers.get(each, -1) for each in names]))


def _is_source(data: str | Path) -> bool:
    """Records win over a folder that has their prefix for its name."""
    path = Path(data)
    with suppress(DataError):
        find_records(path)
        return False
    with suppress(DataError, OSError):  # a set that lacks a file should say so
        read_manifest(Path(f"{str(path).removesuffix('.json')}.json"))
        return False
    if path.suffix in (".rec", ".idx"):
        return False
    return path.exists() or str(data) in NAMES or path.suffix not in ("", ".json")  # the last is a mistyped table


def _choose_split(model: TrainedModel, dataset: Dataset, name: str | None, is_own: bool) -> tuple[Dataset, str, Split]:
    checkpoint = model.checkpoint
    unchanged = as_trained(dataset, checkpoint) if checkpoint else None
    dataset = unchanged or dataset.with_channel_order()
    if name:
        return dataset, name, dataset.split(name)
    validation = dataset.splits.get(dataset.validation_name)
    is_untraceable = is_own and not unchanged and checkpoint and IMAGES not in checkpoint.files
    if is_untraceable and not (validation and has_fingerprint(model.info, VALIDATION_DATA, validation)):
        raise EngineError(
            f"{dataset.prefix}: it has changed since {model.path} was trained, and that checkpoint is too old to "
            "list its training images; name images that it never saw with --data"
        )
    if validation:
        return dataset, dataset.validation_name, validation
    if unchanged:
        return dataset, HELD_OUT, dataset.for_training()[1]
    return dataset, HELD_OUT if is_own else "train", dataset.split("train")
