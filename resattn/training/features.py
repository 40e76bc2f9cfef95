"""A frozen net's features for a split. Each image's are computed once and kept, whatever set or label it is in."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import mxnet as mx
import numpy as np
from mxnet.gluon import HybridBlock

from resattn.data.files import cache_folder
from resattn.data.loader import DaliLoader
from resattn.data.progress import progress
from resattn.data.split import Split
from resattn.distributed.cluster import Cluster
from resattn.loop.task import infer
from resattn.net.architecture import Architecture
from resattn.net.blocks import head_of, named_parameters
from resattn.net.compile import compile_frozen
from resattn.net.graph import features_of
from resattn.net.nodes import trace
from resattn.training.feature_cache import FeatureCache

_BATCH = {"cpu": 8, "gpu": 64}


@dataclass
class Features:
    """Make it once the net has its weights, and do not train the net while it is in use."""

    net: HybridBlock
    architecture: Architecture
    loader: DaliLoader
    cluster: Cluster
    fused: bool = True
    bfloat16: bool = False

    def of(self, split: Split) -> np.ndarray:
        """float32, [images, features], of the images as validation sees them."""
        keys = [hashlib.blake2b(split.image_for_dali(at), digest_size=16).digest() for at in range(len(split))]
        rows = self._cache.read(keys)
        missing = list({key: at for at, key in enumerate(keys) if key not in rows}.values())
        for positions, batch in self._compute(split, missing):
            computed = {keys[at]: row for at, row in zip(positions, batch, strict=False)}
            self._cache.write(computed)  # an interrupted command keeps what it has done
            rows |= computed
        return np.stack([rows[key] for key in keys])

    def _compute(self, split: Split, positions: list[int]) -> Iterator[tuple[list[int], np.ndarray]]:
        if not positions:
            return
        size, body = _BATCH[self.loader.device.device_type], features_of(self.net)
        network = compile_frozen(body, self.loader.transform.size, self.fused, self.bfloat16)
        dtype = head_of(self.net)[0].dtype
        # Every batch is full, so that an image's bits do not depend on which others were missing.
        filled = split.subset(np.resize(positions, -(-len(positions) // size) * size))
        batches = replace(self.loader, batch_size=size, rank=0, size=1).validation(filled)
        with progress("features", len(filled)) as bar:
            for number, (images, _) in enumerate(batches):
                yield positions[number * size : (number + 1) * size], infer(network, images, dtype)
                self.cluster.note_progress()
                bar.update(size)
        mx.nd.waitall()  # oneDNN may still be rearranging the weights

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(cache_folder() / "features" / f"{self._name}.db")

    @cached_property
    def _name(self) -> str:
        """Changes with anything that the features depend on, but the image."""
        net = {**self.architecture.to_plain(), "outputs": [node.op for node in trace(self.net).nodes]}
        seen = [asdict(self.loader.transform), self.loader.stored_bgr, self.loader.device.device_type, self.fused]
        seen.append(self.bfloat16)
        digest, head = hashlib.sha256(json.dumps([net, seen]).encode()), head_of(self.net)
        for parameter in named_parameters(self.net).values():
            digest.update(b"" if parameter in head else parameter.data().asnumpy())
        return f"{self.architecture.name}-{digest.hexdigest()[:20]}"
