"""Resolve what a config leaves to the data and to the initial weights, and refuse what does not fit them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from resattn.base.errors import EngineError
from resattn.base.user_code.keywords import from_words
from resattn.config.option import flag_of
from resattn.config.parsing import with_proposals
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.data.transform import EvalTransform
from resattn.distributed.cluster import Cluster
from resattn.loop.global_batch import StoredBatch
from resattn.loop.run_folder import resumed_checkpoint
from resattn.model.checkpoint import peek_json
from resattn.model.spec import ModelSpec
from resattn.net.architecture import Architecture
from resattn.net.fused.precision import uses_bfloat16
from resattn.objectives.objective import Objective
from resattn.objectives.registry import LOSS_OPTIONS, objective_for
from resattn.training.loaders import PHOTO_SIZE
from resattn.training.origin import PHASES, STORED_GRAPH, Origin, find_origin

_SMALL_ONLY, _PHOTO_ONLY = ("shift", "shift_fill"), ("val_ratio", "crop_scale", "crop_aspect")


def resolve(config: Config, dataset: Dataset, cluster: Cluster) -> tuple[Config, ModelSpec]:
    """The options as the run stores them, and the model that they describe."""
    config = replace(config, **cluster.broadcast_json(lambda: _same_global_batch(config, cluster.size)))
    origin = Origin(**cluster.broadcast_json(lambda: vars(find_origin(config, _is_photo(config.form, dataset)))))
    if config.pretrained:
        _refuse_other_normalisation(config, origin)
    if config.freeze_backbone and config.net_options.get("add_masks", 0) > origin.options.get("add_masks", 0):
        raise EngineError("--add-masks has no effect with --freeze-backbone, which would freeze the new masks too")
    # A new net sees swapped records as they are stored, like those of 2019, and its checkpoints remember that.
    order: dict[str, Any] = {"bgr": True} if dataset.stored_bgr and not config.pretrained else {}
    proposals = _scaled_phases(config, dataset, cluster) | order | origin.options
    photo = _is_photo(config.form if config.is_given("form") else proposals.get("form", config.form), dataset)
    form = f"in the {'imagenet' if photo else 'cifar'} form; see --form"
    proposals |= _unused(config, proposals, _SMALL_ONLY if photo else _PHOTO_ONLY, form)
    kind = objective_for(dataset.form.task, config.built_in_loss)
    loss = kind.losses[0] if config.loss == "auto" else config.loss
    resolved = {
        "bfloat16": uses_bfloat16(config.bfloat16, cluster.device),
        "loss": loss,
        "metrics": _metrics(config, kind),
    }
    of_other_losses = [name for name in LOSS_OPTIONS if name not in kind.options]
    proposals |= _unused(config, proposals, of_other_losses, f"on {dataset.form.task} data with --loss {loss}")
    config = with_proposals(config, proposals, resolved)
    before = origin.spec
    objective = _objective(config, dataset, before)
    if config.model != STORED_GRAPH:
        kwargs = from_words(config.model_kwargs)
        architecture = Architecture(config.model, objective.outputs, photo, config.net_options, kwargs=kwargs)
    elif before and before.architecture.graph:
        architecture = replace(before.architecture, outputs=objective.outputs, options=config.net_options)
    else:
        raise EngineError(f"--model {STORED_GRAPH} needs --init-from a run that was trained with --model FILE.py")
    return config, ModelSpec(objective, architecture, _transform(config, dataset, photo), dataset.storage)


def keeps_head(config: Config, objective: Objective, before: ModelSpec) -> bool:
    return not config.new_head and (before.objective.name, before.objective.names) == (objective.name, objective.names)


def _same_global_batch(config: Config, workers: int) -> dict[str, Any]:
    """For a run that resumes on another number of workers. `Identity` refuses what this cannot mend."""
    resumed = resumed_checkpoint(config)
    if not resumed or "batch" not in (info := peek_json(resumed)):
        return {}
    stored, asked = StoredBatch.of(info), (config.batch_size, config.accumulate)
    if math.prod(asked) * workers == stored.total or asked not in (stored.last, stored.first):
        return {}
    batch_size, accumulate = stored.divided_among(workers) or asked
    return {"batch_size": batch_size, "accumulate": accumulate}


def _unused(config: Config, proposals: dict[str, Any], names: Sequence[str], reason: str) -> dict[str, Any]:
    """The defaults of options that have no effect. One that the user changed is refused."""
    for name in names:
        if config.changes(name) and config.is_given(name):
            raise EngineError(f"{flag_of(name)} has no effect {reason}")
    return {name: getattr(Config, name) for name in names if config.changes(name) or name in proposals}


def _scaled_phases(config: Config, dataset: Dataset, cluster: Cluster) -> dict[str, Any]:
    """A recipe's phases keep their fractions of a run whose length the user has changed."""
    if not config.recipe.get("epochs") or not config.takes_steps or not (config.steps or config.is_given("epochs")):
        return {}
    images_a_step = config.batch_size * config.accumulate * cluster.size
    epochs = config.steps / max(dataset.images_per_epoch // images_a_step, 1) or config.epochs
    ratio, sizes = epochs / config.recipe["epochs"], config.size_schedule
    scaled = {
        "size_schedule": [sizes[int((epoch + 0.5) / ratio)] for epoch in range(math.ceil(len(sizes) * ratio - 0.5))],
        "warmup_epochs": config.warmup_epochs * ratio,
        "milestones": [max(1, round(epoch * ratio)) for epoch in config.milestones],
    }
    return {name: scaled[name] for name in PHASES if name in config.recipe and config.changes(name)}


def _is_photo(form: str, dataset: Dataset) -> bool:
    return not dataset.is_small if form == "auto" else form == "imagenet"


def _refuse_other_normalisation(config: Config, origin: Origin) -> None:
    for name in "mean", "std":
        given, expected = getattr(config, name), origin.options.get(name, ())
        if config.is_given(name) and not (len(given) == len(expected) and np.allclose(given, expected)):
            raise EngineError(f"--pretrained weights come with their own normalisation; drop --{name}")


def _metrics(config: Config, kind: type[Objective]) -> tuple[str, ...]:
    unfit = [name for name in config.wanted_metrics if name not in kind.metric_names]
    if unfit and (config.is_given("metrics") or unfit[0] not in config.metrics):
        flag = "--metrics" if unfit[0] in config.metrics else "--monitor"
        raise EngineError(f"{flag}: {kind.form.task} data has no {unfit[0]}; it has {', '.join(kind.metric_names)}")
    return tuple(name for name in config.metrics if name not in unfit) or kind.default_metrics


def _objective(config: Config, dataset: Dataset, before: ModelSpec | None) -> Objective:
    names = dataset.classes
    kind = objective_for(dataset.form.task, config.built_in_loss)
    objective = kind.from_options(names, vars(config) | ({"loss": kind.losses[0]} if config.has_own_loss else {}))
    if len(names) < objective.fewest_names:
        raise EngineError(f"{dataset.prefix}: it has one {objective.item}, so there is nothing to learn")
    for name in "class_weights", "thresholds":
        if len(numbers := getattr(config, name)) not in (0, len(names)):
            counts = f"{len(numbers)} numbers, and {dataset.prefix} has {len(names)} {dataset.form.noun}"
            raise EngineError(f"{flag_of(name)} has {counts}")
    for name in filter(objective.needs_order, [] if dataset.ordered else [config.loss, *config.wanted_metrics]):
        culprit = f"--loss {name}" if name == config.loss else f"the metric {name}"
        raise EngineError(
            f"{culprit} needs the classes in order, and {dataset.prefix} has names; pack it with --classes"
        )
    if before and keeps_head(config, objective, before):
        return objective.for_head_of(before.objective)
    return objective.fitted_to(dataset.for_training()[0].labels)


def _transform(config: Config, dataset: Dataset, photo: bool) -> EvalTransform:
    size = config.input_size or (PHOTO_SIZE if photo else dataset.typical_size)
    height, width = size if isinstance(size, tuple) else (size, size)
    mean, std = config.mean, config.std
    if not (mean and std):
        if not dataset.manifest:
            raise EngineError(f"{dataset.prefix}.json: no such manifest, so --mean and --std need numbers, not auto")
        order = slice(None, None, -1 if config.bgr else 1)
        mean = mean or tuple(dataset.manifest.mean[order])
        std = std or tuple(max(each, 1.0) for each in dataset.manifest.std[order])  # a channel may never vary
    interpolation = "" if config.interpolation == "auto" else config.interpolation
    crop_ratio = config.val_ratio if photo else 1.0
    return EvalTransform((height, width), mean, std, photo, crop_ratio, interpolation, config.bgr, config.crop_mode)
