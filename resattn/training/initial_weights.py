"""Setting a new run's weights, on rank 0. Each function returns a line for the log, if it has one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from mxnet.gluon import Block

from resattn.base.checkpoint_files import WEIGHTS
from resattn.config.train_config import Config
from resattn.distributed.cluster import Cluster
from resattn.model.exported_folder import read_source
from resattn.model.spec import ModelSpec
from resattn.net.attention_head import WithAttentionHead, without_attention_head
from resattn.net.mini import start_as_identity
from resattn.net.params import parse_arrays
from resattn.net.weights.loading import load_matching, load_pretrained, read_weights_file
from resattn.net.weights.pretrained import read_pretrained
from resattn.net.weights.pretrained_trunk import OMITTED_UNIT
from resattn.training.loss import probe_weights
from resattn.training.origin import is_weights_file
from resattn.training.probes.attention import AttentionProbe
from resattn.training.probes.features import Features
from resattn.training.probes.frozen_heads import FrozenHeads
from resattn.training.probes.linear import Probe, dense_head, weighted
from resattn.training.resolve import keeps_head
from resattn.training.train_batches import TrainBatches


def set_initial_weights(
    net: Block, config: Config, spec: ModelSpec, train_data: TrainBatches, cluster: Cluster
) -> str | None:
    if config.pretrained or config.init_from:
        note = load_backbone(net, config, spec)
        if config.probe:
            features = Features(net, spec.architecture, train_data.loader, cluster, config.fused, bool(config.bfloat16))
            _set_probe(net, config, train_data, features)
        return note
    if special := spec.architecture.data_dependent_init:
        sample = train_data.split.subset(np.array(train_data.split.spread(special.images)))
        batches = replace(train_data.loader, rank=0, size=1).validation(sample)
        special.set(without_attention_head(net), np.concatenate([images.asnumpy() for images, _ in batches]))
    if config.identity_init:
        start_as_identity(without_attention_head(net))
    return None


def load_backbone(net: Block, config: Config, spec: ModelSpec) -> str:
    if config.init_from:
        return start_from(net, config.init_from, config, spec)
    arrays = read_pretrained(config.model, config.pretrained).arrays
    loaded = load_pretrained(net, arrays, config.pretrained, keep_head=False)
    if not spec.architecture.entry.trunk:
        return f"Pretrained weights: {loaded}"
    note = f"Pretrained weights: {len(loaded.copied)} of ResNet-50's tensors are in the trunk"
    note += "; the masks start neutral, and the spare units as identities"
    if any(name.startswith(OMITTED_UNIT) for name in loaded.unused):
        note += f". This depth omits ResNet-50's {OMITTED_UNIT}; --num-layers 92 has a place for every unit"
    return note


def start_from(net: Block, name: str, config: Config | None = None, spec: ModelSpec | None = None) -> str:
    """From a run, a checkpoint or a `.params` file. A program's own net takes every tensor that fits."""
    keep_head = not (config and config.new_head)
    if is_weights_file(name):
        return f"{name}: {load_matching(net, read_weights_file(Path(name))[1], name, keep_head)}"
    source = read_source(name)
    if config and spec and "architecture" in source.info:
        keep_head = keeps_head(config, spec.objective, ModelSpec.of(source))
    loaded = load_matching(net, parse_arrays(source.files[WEIGHTS]), str(source.path), keep_head)
    why = "" if keep_head or not config or config.new_head else ". The head is new: the targets or their order differ"
    return f"{source.path}: {loaded}{why}"


def _set_probe(net: Block, config: Config, train_data: TrainBatches, features: Features) -> None:
    objective, images = train_data.objective, train_data.images
    targets = weighted(train_data.plain_targets(), probe_weights(config, objective, train_data.split))
    has_bias, attention = len(dense_head(features.net)) == 2, None
    if isinstance(net, WithAttentionHead):
        sample = features.sample_for_maps(images)
        probe = AttentionProbe(features.maps_of(images.subset(sample)), objective, config.seed)
        attention = probe.fit(np.arange(len(sample)), targets[sample])
    linear = Probe(features.of(images), targets, objective, has_bias).fit(config.probe)
    FrozenHeads(linear, attention).copy_into(net)
