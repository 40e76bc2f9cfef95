"""A frozen net's features for a split. Each image's are computed once and kept, whatever set or label it is in."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock

from resattn.base.files import cache_folder
from resattn.base.progress import progress
from resattn.data.loader import DaliLoader
from resattn.data.split import Split
from resattn.distributed.cluster import Cluster
from resattn.loop.task import Batch, Network, forward, infer
from resattn.net.architecture import Architecture
from resattn.net.attention_head import NORM_EPSILON, head_input_shape, with_head_input, without_attention_head
from resattn.net.compile import compile_frozen
from resattn.net.graph.blocks import head_of, named_parameters
from resattn.net.graph.nodes import Graph, trace
from resattn.net.graph.stored import features_of, subnet, with_features
from resattn.training.probes.feature_cache import FeatureCache

_BATCH = {"cpu": 8, "gpu": 64}
_BYTES_OF_MAPS_IN_MEMORY, _BYTES_OF_MAPS_ON_DISK = 2**30, 2**31  # the second for all sets and backbones together
_MAPS_AT_A_TIME = 256


@dataclass
class Features:
    """Make it once the net has its weights, and do not train the net while it is in use."""

    net: HybridBlock
    architecture: Architecture
    loader: DaliLoader
    cluster: Cluster
    fused: bool = True
    bfloat16: bool = False
    mirrored: bool = False

    def __post_init__(self) -> None:
        self.net, self.architecture = without_attention_head(self.net), self.architecture.with_linear_head()

    def of(self, split: Split) -> np.ndarray:
        """float32, [images, features], of the images as validation sees them."""
        keys = _keys_of(split)
        rows = self._cache.read(keys)
        if missing := list({key: at for at, key in enumerate(keys) if key not in rows}.values()):
            network = self._compiled(features_of(self.net))
            for positions, images in self._batches(split, missing):
                computed = dict(zip((keys[at] for at in positions), infer(network, images, self._dtype), strict=False))
                self._cache.write(computed)  # an interrupted command keeps what it has done
                rows |= computed
        return np.stack([rows[key] for key in keys])

    def maps_of(self, split: Split) -> np.ndarray:
        """float32, [images, positions, channels]: what an attention head reads, normalised at each position.

        The pass that computes them also caches the images' features.
        """
        keys, maps = _keys_of(split), np.empty((len(split), *self.map_shape), np.float32)
        places: dict[bytes, list[int]] = {}  # the cache of maps serves all backbones, so its keys name this one
        for at, key in enumerate(keys):
            places.setdefault(self._name.encode() + key, []).append(at)
        named = list(places)
        for start in range(0, len(named), _MAPS_AT_A_TIME):
            for key, row in self._map_cache.read(named[start : start + _MAPS_AT_A_TIME]).items():
                maps[places.pop(key)] = row.reshape(self.map_shape)
        for positions, images in self._batches(split, [ats[0] for ats in places.values()]):
            outputs = forward(self._network_with_maps, Batch((images,), ()), self._dtype)
            features, found = (each.asnumpy() for each in outputs)
            self._cache.write({keys[at]: row for at, row in zip(positions, features, strict=False)})
            rows = {self._name.encode() + keys[at]: _normalised(row) for at, row in zip(positions, found, strict=False)}
            self._map_cache.write(rows)
            for key, row in rows.items():
                maps[places[key]] = row
        return maps

    def maps_in_parts(self, split: Split) -> Iterator[np.ndarray]:
        """For a split of any size."""
        for start in range(0, len(split), _MAPS_AT_A_TIME):
            yield self.maps_of(split.subset(np.arange(start, min(start + _MAPS_AT_A_TIME, len(split)))))

    def sample_for_maps(self, split: Split) -> np.ndarray:
        """The positions of as many images as have room for their maps. A part of the split gets mostly the same."""
        count = max(_BYTES_OF_MAPS_IN_MEMORY // (4 * prod(self.map_shape)), 1)
        return np.arange(len(split)) if len(split) <= count else np.sort(np.argsort(_keys_of(split))[:count])

    @cached_property
    def map_shape(self) -> tuple[int, int]:
        """Positions and channels."""
        height, width, channels = head_input_shape(self.net, self.loader.transform.size)
        return height * width, channels

    def _batches(self, split: Split, positions: list[int]) -> Iterator[tuple[list[int], mx.nd.NDArray]]:
        if not positions:
            return
        size = _BATCH[self.loader.device.device_type]
        # Every batch is full, so that an image's bits do not depend on which others were missing.
        filled = split.subset(np.resize(positions, -(-len(positions) // size) * size))
        batches = replace(self.loader, batch_size=size, rank=0, size=1).validation(filled)
        with progress("features", len(filled)) as bar:
            for number, (images, _) in enumerate(batches):
                yield positions[number * size : (number + 1) * size], images.flip(axis=3) if self.mirrored else images
                self.cluster.note_progress()
                bar.update(size)
        mx.nd.waitall()  # oneDNN may still be rearranging the weights

    def _compiled(self, part: HybridBlock) -> Network:
        return compile_frozen(part, self.loader.transform.size, self.fused, self.bfloat16)

    @cached_property
    def _network_with_maps(self) -> Network:
        graph = with_head_input(with_features(trace(self.net)))
        return self._compiled(subnet(self.net, Graph(graph.nodes, graph.outputs[-2:])))

    @cached_property
    def _dtype(self) -> str:
        return head_of(self.net)[0].dtype

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(cache_folder() / "features" / f"{self._name}.db")

    @cached_property
    def _map_cache(self) -> FeatureCache:
        return FeatureCache(cache_folder() / "features" / "maps.db", np.float16, _BYTES_OF_MAPS_ON_DISK)

    @cached_property
    def _name(self) -> str:
        """Changes with anything that the features depend on, but the image."""
        graph = with_features(trace(self.net))
        nodes = (graph.nodes[number] for number in graph.ancestors(graph.outputs[-1:]))
        # Freezing a BatchNorm changes nothing in predicting.
        operators = [[node.op, node.attrs | {"use_global_stats": ""}] for node in nodes if node.op != "null"]
        net = {**self.architecture.to_plain(), "outputs": operators}
        seen = [asdict(self.loader.transform), self.loader.stored_bgr, self.loader.device.device_type, self.fused]
        seen += [self.bfloat16, self.mirrored]
        digest, head = hashlib.sha256(json.dumps([net, seen], sort_keys=True).encode()), head_of(self.net)
        for parameter in named_parameters(self.net).values():
            digest.update(b"" if parameter in head else parameter.data().asnumpy())
        return f"{self.architecture.name}-{digest.hexdigest()[:20]}"


def _keys_of(split: Split) -> list[bytes]:
    return [hashlib.blake2b(split.image_for_dali(at), digest_size=16).digest() for at in range(len(split))]


def _normalised(maps: np.ndarray) -> np.ndarray:
    """Rounded as the cache stores them, so that a second run gives the same bits."""
    centred = maps - maps.mean(axis=1, keepdims=True)
    return (centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + NORM_EPSILON)).astype(np.float16)
