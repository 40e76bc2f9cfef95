"""A set as a pretrained backbone sees it: the choice of that backbone, and its features."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from resattn.autofit.cross_validation import CrossValidation
from resattn.base.errors import EngineError
from resattn.config.train_config import Config
from resattn.data.dataset import Dataset
from resattn.distributed.cluster import Cluster
from resattn.net.attention_head import without_attention_head
from resattn.net.registry import canonical
from resattn.net.zoo.backbones import ACCURATE_IN_BFLOAT16, BACKBONES, RIVAL, Backbone
from resattn.objectives.metric import Metric
from resattn.objectives.score import Score, score
from resattn.training.build import build_net
from resattn.training.initial_weights import load_backbone
from resattn.training.loaders import make_loader
from resattn.training.loss import probe_weights
from resattn.training.probes.features import Features
from resattn.training.probes.linear import dense_head
from resattn.training.resolve import resolve

_GMACS_PER_SECOND = 25  # of one slow core
_SECONDS_FOR_FEATURES = 600
_CORES_IN_A_GPU = 100


def choose_backbone(dataset: Dataset, cluster: Cluster, given: Mapping[str, Any]) -> dict[str, Any]:
    """Options for the best backbone that the device runs over this set in reasonable time, unless `given` has one."""
    # The net sees all of each image, unless the user asks for the centre. A small image has no margin to crop.
    transform: dict[str, Any] = {"crop_mode": "squash", "val_ratio": 1.0}
    if given.get("crop_mode") == "center" and not dataset.is_small:
        transform = {}
    if given.get("init_from"):
        return transform
    transform["form"] = "imagenet"
    if model := given.get("model"):
        return {"pretrained": "auto", **transform, **_precision_for(model)}
    quick = (each for each in BACKBONES if seconds_for_features(each, dataset, cluster) <= _SECONDS_FOR_FEATURES)
    return _options_for(next(quick, BACKBONES[-1])) | transform


def choose_rival(given: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any] | None:
    """Options for `RIVAL` in place of the `chosen` backbone. None if the user has said anything about the backbone."""
    if given.keys() & {"model", "pretrained", "init_from", "input_size", "add_masks", "batch_norm"}:
        return None
    return {name: value for name, value in chosen.items() if name != "bfloat16"} | _options_for(RIVAL)


def seconds_for_features(backbone: Backbone, dataset: Dataset, cluster: Cluster) -> float:
    """An estimate that errs high."""
    cores = _CORES_IN_A_GPU if cluster.device.device_type == "gpu" else len(os.sched_getaffinity(0))
    return backbone.gmacs * sum(map(len, dataset.splits.values())) / (_GMACS_PER_SECOND * cores)


def _options_for(backbone: Backbone) -> dict[str, Any]:
    return {
        "model": backbone.model,
        "pretrained": "auto",
        "input_size": backbone.side,
        **_precision_for(backbone.model),
    }


def _precision_for(model: str) -> dict[str, Any]:
    return {"bfloat16": "auto"} if canonical(model) in ACCURATE_IN_BFLOAT16 else {}


class FrozenBackbone:
    def __init__(self, config: Config, dataset: Dataset, cluster: Cluster) -> None:
        if not (config.pretrained or config.init_from):
            raise EngineError("frozen features need --pretrained or --init-from; `resattn train` starts from scratch")
        self.config, self.spec = resolve(config, dataset, cluster)
        self.objective, self.dataset, self.cluster = self.spec.objective, dataset, cluster
        transform, architecture = self.spec.transform, self.spec.architecture
        self.net = build_net(self.config, self.spec, cluster.device)  # seeded, for the feature cache's key
        self.has_bias = len(dense_head(without_attention_head(self.net))) == 2
        load_backbone(self.net, self.config, self.spec)
        self.features = Features(
            self.net,
            architecture,
            make_loader(dataset, 1, cluster, transform),
            cluster,
            config.fused,
            bool(self.config.bfloat16),
        )

    def __str__(self) -> str:
        weights = self.config.init_from or self.config.pretrained
        size = " x ".join(map(str, self.spec.transform.size))
        trunk = self.spec.architecture.entry.trunk
        published = f"the published weights of {trunk.model}" if trunk else "its published weights"
        origin = published if weights == "auto" else weights
        precision = ", in bfloat16 for training" if self.config.bfloat16 else ""
        return f"{self.spec.architecture.name} with {origin}, at {size} on {self.cluster.device}{precision}"

    @cached_property
    def float32_features(self) -> Features:
        """As `predict` computes them."""
        return replace(self.features, bfloat16=False) if self.features.bfloat16 else self.features

    @property
    def field_of_view(self) -> str:
        transform = self.spec.transform
        size = " x ".join(map(str, transform.size))
        fitting = {"center": "cropped", "squash": "squashed", "border": "scaled and padded"}[transform.crop_mode]
        if transform.shows_whole_image:
            return f"each whole image, {fitting} to {size}"
        sides = "shorter side" if transform.crop_mode == "center" else "height and width"
        part = "the centre" if transform.crop_ratio == 1 else f"the central {transform.crop_ratio:.0%} of the {sides}"
        return f"{part} of each image, {fitting} to {size}"

    @property
    def metric_names(self) -> list[str]:
        """Those that are one number. --monitor's comes first."""
        names = [self._monitored, self.objective.metric_names[0], *self.config.wanted_metrics]
        numbers = [name for name in names if name and self.objective.metric(name).higher_is_better is not None]
        return list(dict.fromkeys(numbers))

    @property
    def _monitored(self) -> str:
        name = self.config.monitor.removeprefix("val_")
        is_number = name in self.objective.metric_names and self.objective.metric(name).higher_is_better is not None
        return name if is_number else ""

    @property
    def metric(self) -> Metric:
        """The one that leads every score."""
        return self.objective.metric(self.metric_names[0])

    def score(self, logits: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Score:
        return score(self.metric, logits, self.objective.targets(labels), groups)

    def use_split(self, dataset: Dataset) -> None:
        """The same set with other held-out images. Real numbers are standardised by the training images alone."""
        self.dataset, self.spec = dataset, resolve(self.config, dataset, self.cluster)[1]
        self.objective = self.spec.objective

    def cross_validation(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        hashes: np.ndarray,
        groups: np.ndarray,
        seen: np.ndarray | None = None,
    ) -> CrossValidation:
        seen = np.zeros(len(labels), bool) if seen is None else seen
        return CrossValidation(
            *(self.objective, features, labels, hashes, groups, seen, self.has_bias, self.config.seed),
            given_penalty=self.config.probe,
            monitor=self.objective.metric(self._monitored) if self._monitored else None,
            class_weights=probe_weights(self.config, self.objective, self.dataset.for_training()[0]),
        )
