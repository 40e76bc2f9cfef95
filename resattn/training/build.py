"""The smaller parts of an image model's run, each built from the resolved config."""

import inspect
from pathlib import Path

import mxnet as mx
from mxnet.gluon import HybridBlock

from resattn.base.checkpoint_files import GRAPH, IMAGES
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.data.own_augment import OwnAugment
from resattn.data.pipeline import Augmentation
from resattn.data.splits.seen import SeenImages
from resattn.loop.run_code import RunCode, digest_of_graph
from resattn.loop.run_info import RunInfo
from resattn.model.held_out import TRAINING_DATA, VALIDATION_DATA, images_file
from resattn.model.spec import ModelSpec
from resattn.net.fused.precision import precision_notes
from resattn.net.graph.blocks import head_of
from resattn.net.graph.further_outputs import whole_of
from resattn.net.graph.stored import dump_graph, is_stochastic
from resattn.objectives.criterion import Criterion
from resattn.objectives.metric import Metric
from resattn.optim import batch_norm
from resattn.training.further_outputs import with_further_outputs
from resattn.training.train_batches import TrainBatches


def build_augmentation(config: Config) -> Augmentation:
    return Augmentation(
        shift=config.shift,
        shift_fill=config.shift_fill,
        mirror=config.mirror,
        alternate_mirror=config.alternate_mirror,
        vertical_flip=config.vertical_flip,
        rotation=config.rotation,
        crop_scale=config.crop_scale,
        crop_aspect=config.crop_aspect,
        color_jitter=config.color_jitter,
        policy=config.auto_augment,
        policy_ops=config.randaugment_ops,
        policy_magnitude=config.randaugment_magnitude,
        erase=config.random_erase,
        own=OwnAugment(part) if (part := config.own("augment")) else None,
    )


def build_net(config: Config, spec: ModelSpec, device: mx.Context) -> HybridBlock:
    """The net that `--model` names, with random weights. The attention nets are in net/attention_net.py."""
    mx.random.seed(config.seed)  # whatever this process has built before
    net = spec.architecture.build(spec.transform.size, device)
    for side in set(config.size_schedule):
        spec.architecture.require_size(net, spec.transform.at_size(side).size)
    return net


def freeze_backbone(net: HybridBlock) -> None:
    batch_norm.freeze(net)
    for parameter in set(net.collect_params().values()) - set(head_of(net)):
        parameter.grad_req = "null"


def build_metrics(config: Config, objective: Criterion) -> list[Metric]:
    return list(map(objective.metric, dict.fromkeys([*objective.default_metrics, *config.wanted_metrics])))


def describe_run(
    config: Config, spec: ModelSpec, dataset: Dataset, net: HybridBlock, train_data: TrainBatches, resume_command: str
) -> RunInfo:
    """All that a checkpoint needs to describe itself, and the head of the log."""
    script = Path(inspect.stack(context=0)[1].filename)  # train_cifar.py or a copy, and old copies do not say which
    training, validation = dataset.for_training()
    splits = {TRAINING_DATA: training, VALIDATION_DATA: validation}
    seen = dataset.seen_before | dataset.seen_by_teacher
    if config.takes_steps or config.probe:
        for split in filter(None, [training, dataset.unlabelled]):
            seen |= SeenImages.of(split)
    files = {GRAPH: dump_graph(net)} if spec.architecture.entry.from_file else {}
    is_unsure = dataset.needs_held_out and not seen.is_complete
    source = "of train; the initial weights or the teacher may have seen them" if is_unsure else dataset.validation_name
    height, width = spec.transform.size
    about_the_data = (
        f"Data: {len(training)} training and {len(validation)} validation ({source}) images, "
        f"{len(spec.objective.names)} {dataset.form.noun}, seen at {height} x {width} on {train_data.loader.device}"
    )
    info = RunInfo(
        metadata={
            **spec.to_plain(),
            "data": str(dataset.prefix.absolute()),
            "stored_bgr": dataset.stored_bgr,
            "converts_originals": dataset.converts_originals,
        },
        files={**files, IMAGES: images_file(seen, dataset.held_out)},
        fingerprints={name: split.fingerprint() for name, split in splits.items()},
        checksums=lambda: {name: split.digest() for name, split in splits.items()},
        code=RunCode.of(config, digest_of_graph(files.get(GRAPH), dataset.teacher_digest), script),
        notes=[about_the_data, *dataset.notes, *spec.objective.notes(), *precision_notes(bool(config.bfloat16))],
        sample_images=train_data.sample_grid,
        resume_command=resume_command,
        tta=config.tta,
        is_stochastic=is_stochastic(whole_of(net)) or bool(config.own("loss") or config.own("optimizer")),
    )
    return with_further_outputs(info, config, net, spec.transform.size)
