"""A run's data: its records, its held-out images, and what its initial weights have seen already."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np

from resattn.base.checkpoint_files import WEIGHTS
from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset, open_dataset
from resattn.data.records.record_writer import usable_cores
from resattn.data.splits.copies import has_copy
from resattn.data.splits.hashes import hashes_of
from resattn.data.splits.held_out_file import read_held_out
from resattn.data.splits.related import Images
from resattn.data.splits.seen import SeenImages
from resattn.data.unlabelled import pack_unlabelled
from resattn.distributed.cluster import Cluster
from resattn.distributed.hashing import hashed
from resattn.loop.run_folder import resumed_checkpoint
from resattn.model.checkpoint import Checkpoint, DamagedError, find_checkpoint, list_checkpoints, read_checkpoint
from resattn.model.exported_folder import read_source, seen_by_export
from resattn.model.held_out import TRAINING_DATA, as_trained, seen_by
from resattn.training.origin import is_weights_file


def open_data(config: Config, cluster: Cluster | None = None) -> Dataset:
    """Only rank 0 reads checkpoints, so `seen_before` is empty on the others."""
    cluster = cluster or Cluster(mx.cpu())
    dataset = open_dataset(config.data, task="" if config.task == "auto" else config.task)
    train = hashed(dataset.split("train"), cluster, TRAINING_DATA)
    dataset = replace(dataset, splits=dataset.splits | {"train": train}, validate_on=config.validate_on)
    if config.teacher:
        dataset = _with_teacher(dataset, config, cluster)
    if cluster.rank == 0:
        dataset = _with_history(dataset, config)
    held, stored_bgr = cluster.broadcast_json(
        lambda: (None if dataset.held_out is None else dataset.held_out.tolist(), dataset.stored_bgr)
    )
    if not cluster.broadcast_json(lambda: dataset.converts_originals):
        dataset = dataset.without_conversion()
    return replace(dataset, held_out=None if held is None else np.array(held), stored_bgr=stored_bgr)


def _with_teacher(dataset: Dataset, config: Config, cluster: Cluster) -> Dataset:
    """Every rank runs the teacher, so every rank reads its checkpoint."""
    teacher = read_checkpoint(find_checkpoint(config.teacher))
    digest, note, unlabelled = hashlib.sha256(teacher.files[WEIGHTS]), f"Teacher: {teacher.path}", None
    digest.update(json.dumps(teacher.info.get("objective")).encode())
    if config.unlabelled:
        if dataset.with_channel_order().is_bgr_for(config.bgr):
            raise EngineError(f"{dataset.prefix}: red and blue are swapped; to add --unlabelled, pack it with im2rec")
        processes = usable_cores() if cluster.size == 1 else 1  # BytePS does not survive a fork
        found = pack_unlabelled(Path(config.unlabelled), dataset.storage, processes, cluster.note_progress)
        found = hashed(found, cluster, "the unlabelled images")
        labelled = Images.of(*(hashed(split, cluster, name) for name, split in dataset.splits.items()))
        is_copy = has_copy(hashes_of(found), labelled.hashes, labelled.copy_radius)
        unlabelled = found.subset(np.flatnonzero(~is_copy))
        digest.update(hashes_of(unlabelled).tobytes())
        copies = len(found) - len(unlabelled)
        note += f", with {len(unlabelled)} unlabelled images; left out: {copies} copies of labelled or held-out images"
    cluster.require_same({"the teacher": digest.hexdigest()})
    return replace(
        dataset,
        seen_by_teacher=seen_by(teacher, [dataset]),
        unlabelled=unlabelled or None,
        teacher_digest=digest.hexdigest(),
        notes=(note,),
    )


def _with_history(dataset: Dataset, config: Config) -> Dataset:
    if resumed := _resumed(config):
        own = as_trained(dataset, resumed)
        if own and own.validation_name == dataset.validation_name:
            if not resumed.info.get("converts_originals"):
                own = own.without_conversion()
            return replace(own, seen_before=seen_by(resumed, [dataset]))
        # These are other records, which the run's folder refuses.
    elif is_weights_file(config.init_from):
        dataset = replace(dataset, seen_before=SeenImages(is_complete=False))
    elif config.init_from:
        dataset = replace(dataset, seen_before=seen_by(read_source(config.init_from), [dataset]))
    elif config.pretrained:
        dataset = replace(dataset, seen_before=seen_by_export(config.pretrained))
    return replace(dataset.with_channel_order(), held_out=_held_out(dataset))


def _held_out(dataset: Dataset) -> np.ndarray | None:
    if not dataset.needs_held_out:
        return None
    if dataset.validate_on in ("auto", "train"):
        return dataset.draw_held_out()
    return read_held_out(Path(dataset.validate_on), dataset.split("train"))


def _resumed(config: Config) -> Checkpoint | None:
    """The newest whole checkpoint of the run that goes on."""
    newest = resumed_checkpoint(config)
    for path in [newest, *reversed(list_checkpoints(newest.parent.parent))] if newest else []:
        with suppress(DamagedError):
            return read_checkpoint(path)
    return None
