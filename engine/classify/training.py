"""Train a classifier on records, as a Config says."""

from collections.abc import Callable
from functools import partial

import numpy as np
from mxnet.gluon import Block

from data.dataset import Dataset, open_dataset
from data.loader import Loader
from engine.classify.feed import TrainingFeed, validation_batches
from engine.classify.losses import ClassLoss
from engine.classify.metrics import make_metrics
from engine.classify.model import Description, describe
from engine.cluster.interface import Cluster
from engine.cluster.joining import open_cluster
from engine.config.classifier import Config
from engine.errors import EngineError
from engine.loop.fitting import Result, fit
from engine.loop.task import Task
from engine.record.checkpoint import WEIGHTS, find_checkpoint, read_checkpoint
from engine.record.params import parse_parameters
from engine.update import batch_norm
from net.blocks import head_of
from net.fused.rewrite import fuse
from net.mini import start_as_identity, whiten
from net.weights import load_matching, read_pretrained

_WHITENING_IMAGES = 1000


def train(config: Config) -> Result:
    with open_cluster(config) as cluster:
        return fit(make_task(config, cluster), config, cluster)


def make_task(config: Config, cluster: Cluster) -> Task:
    dataset = open_dataset(config.data)
    description, classes = describe(config, dataset), len(dataset.classes)
    training, validation = dataset.for_training()
    if config.batch_size > (shard := len(training) // cluster.size):
        raise EngineError(
            f"--batch-size {config.batch_size} is more than a worker's share of {config.data}, {shard} images"
        )
    loader = make_loader(description, dataset, config, cluster)
    feed = TrainingFeed(config, loader, training, classes)
    for side in set(config.size_schedule):  # refuses a size that the net cannot take
        description.architecture.build(loader.at_size(side).view.size, cluster.device)
    net = description.architecture.build(description.view.size, cluster.device)
    if config.freeze_backbone:
        _freeze_backbone(net)
    if config.whiten:
        net.features[0].weight.grad_req = "null"
    notes = [
        f"Data: {len(training)} training and {len(validation)} validation ({dataset.validation_name}) images, "
        f"{classes} classes, seen at {' x '.join(map(str, description.view.size))} on {cluster.device}"
    ]
    return Task(
        name=_run_name(config, dataset),
        net=net,
        loss=ClassLoss(config, cluster, config.epsilon, _loss_weights(config, feed)),
        val_loss=ClassLoss(config, cluster),
        metrics=make_metrics(config.all_metrics, classes),
        train_batches=feed.batches,
        val_batches=partial(validation_batches, loader, validation, classes),
        batches_per_epoch=feed.batches_per_epoch,
        batch_size=config.batch_size,
        draws_numbers=not config.model.startswith("attention"),
        identity={
            "the training data (--data)": training.fingerprint(),
            "the validation data (--data)": validation.fingerprint(),
        },
        description={**description.to_plain(), "data": str(dataset.prefix.absolute())},
        notes=notes,
        sample_images=feed.sample_grid,
        initialize=partial(_load_first_weights, net, config, description, feed),
        accelerate=fuse if config.fused and cluster.device.device_type == "cpu" else None,
    )


def make_loader(description: Description, dataset: Dataset, config: Config, cluster: Cluster) -> Loader:
    place = cluster.device, config.workers, cluster.rank, cluster.size
    return Loader(description.view, config.batch_size, *place, config.seed, dataset.uniform_size)


def _load_first_weights(net: Block, config: Config, description: Description, feed: TrainingFeed) -> str | None:
    if config.pretrained:
        arrays = read_pretrained(config.model, config.pretrained)
        return f"Pretrained weights: {load_matching(net, arrays, config.pretrained, keep_head=False)}"
    if config.init_from:
        source = read_checkpoint(find_checkpoint(config.init_from))
        before = Description.of(source)
        arrays = parse_parameters(source.files[WEIGHTS])
        loaded = load_matching(net, arrays, str(source.path), keep_head=before.classes == description.classes)
        if (before.view.mean, before.view.std) != (description.view.mean, description.view.std):
            return f"{source.path}: {loaded}. It was trained with --mean {before.view.mean} --std {before.view.std}"
        return f"{source.path}: {loaded}"
    if config.whiten:
        images = [feed.split.image(position) for position in feed.split.spread(_WHITENING_IMAGES)]
        whiten(net, np.concatenate([batch.asnumpy() for batch in feed.loader.images(images)]))
    if config.identity_init:
        start_as_identity(net)
    return None


def _freeze_backbone(net: Block) -> None:
    batch_norm.freeze(net)
    head = head_of(net)
    for parameter in net.collect_params().values():
        if parameter not in head:
            parameter.grad_req = "null"


def _loss_weights(config: Config, feed: TrainingFeed) -> Callable[[int], np.ndarray] | None:
    if config.class_weights:
        return lambda epoch: np.array(config.class_weights)
    return None if config.loss_weighting == "none" else partial(feed.balancing, config.loss_weighting)


def _run_name(config: Config, dataset: Dataset) -> str:
    model = f"attention{config.num_layers}" if config.model == "attention" else config.model
    return f"{dataset.prefix.name}_{model}_{'MixUP' if config.mix_up else 'Vanilla'}"
