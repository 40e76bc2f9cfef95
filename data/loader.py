"""Batches for one worker: DALI pipelines over a split, copied into MXNet arrays.

DALI's reader and random operators hold state, so each epoch gets a pipeline of its own, seeded from
(seed, rank, epoch). Resuming builds the same one and skips the batches that were used.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import mxnet as mx
import numpy as np
from nvidia.dali import Pipeline, fn, pipeline_def, types

from resattn.base.errors import DataError
from resattn.data.decode_errors import is_decoding_error, undecodable
from resattn.data.pipeline import Augmentation, ImagePipeline, Node
from resattn.data.sampling import draw_epoch, is_clustered, shard
from resattn.data.split import Split
from resattn.data.to_ndarray import from_dali
from resattn.data.transform import EvalTransform

# Puts encoded images into the graph, each with an id: its record's float32 values or its int64 position.
Feed = Callable[[], tuple[Node, Node]]
Batches = Iterator[tuple[mx.nd.NDArray, np.ndarray]]
_SHUFFLE_IMAGES, _SHUFFLE_BYTES = 16_384, 256 << 20  # the most that the reader's buffer holds
_BATCHES_AHEAD = 4  # the most that DALI has begun when it reports an error


@dataclass(frozen=True)
class DaliLoader:
    transform: EvalTransform
    batch_size: int
    device: mx.Context
    threads: int = 2
    rank: int = 0
    size: int = 1
    seed: int = 0
    stored_size: tuple[int, ...] | None = None
    stored_bgr: bool = False  # the records have red and blue swapped

    def training(
        self,
        split: Split,
        augmentation: Augmentation,
        epoch: int,
        first: int = 0,
        class_weights: np.ndarray | None = None,
    ) -> Batches:
        """The epoch's full batches from number `first` on; every rank gets equally many."""
        images = len(split) // (self.batch_size * self.size) * self.batch_size
        strata = split.strata
        if class_weights is None and split.is_dali_readable and not is_clustered(strata):
            # The shards go round, so that the images left over differ from epoch to epoch.
            shard_id = (self.rank + epoch) % self.size
            positions = np.array(shard(len(split), shard_id, self.size))
            feed = self._reader(split, shard_id, shuffle=True)
        else:
            positions = draw_epoch(strata, class_weights, self.seed, epoch)[self.rank :: self.size]
            feed = self._external_source(split.image_for_dali, positions)
        batches = self._with_labels(split, positions, self.pipeline(feed, augmentation, epoch), images, first)
        return augmentation.own.checked(batches, self.transform.size) if augmentation.own else batches

    def validation(self, split: Split) -> Batches:
        """This rank's shard in file order: over all ranks, each image once."""
        positions = np.array(shard(len(split), self.rank, self.size))
        if not len(positions):
            return iter(())
        if split.is_dali_readable and len(split) >= self.size:
            feed = self._reader(split, self.rank, shuffle=False)
        else:
            feed = self._external_source(split.image_for_dali, positions)
        return self._with_labels(split, positions, self.pipeline(feed), len(positions))

    def at_size(self, side: int) -> "DaliLoader":
        return replace(self, transform=self.transform.at_size(side))

    def pipeline(self, feed: Feed, augmentation: Augmentation | None = None, epoch: int = 0) -> Pipeline:
        gpu = self.device.device_type == "gpu"
        graph = ImagePipeline(self.transform, augmentation, gpu, self.stored_size, epoch, self.stored_bgr)

        def define() -> tuple[Node, Node]:
            encoded, ids = feed()
            return graph(encoded), ids

        return pipeline_def(
            define,
            batch_size=self.batch_size,
            num_threads=min(self.threads, len(os.sched_getaffinity(0))),
            device_id=self.device.device_id if gpu else None,
            seed=int(np.random.SeedSequence([self.seed, self.rank, epoch]).generate_state(1)[0] >> 1),
            enable_conditionals=augmentation is not None and augmentation.may_branch,
        )()

    def _reader(self, split: Split, shard_id: int, shuffle: bool) -> Feed:
        (file,) = split.files
        record_bytes = file.size // len(split)

        def read() -> tuple[Node, Node]:
            assert file.index_file
            encoded, values = fn.readers.mxnet(
                path=[file.rec_file.alias],
                index_path=[file.index_file.alias],
                shard_id=shard_id,
                num_shards=self.size,
                stick_to_shard=True,
                random_shuffle=shuffle,
                initial_fill=max(1, min(len(split) // self.size, _SHUFFLE_IMAGES, _SHUFFLE_BYTES // record_bytes)),
                tensor_init_bytes=record_bytes,  # the default is a megabyte for each buffered image
                dont_use_mmap=True,  # a mapped file counts as memory, and kills the process if it is cut short
            )
            return encoded, values

        return read

    def _external_source(self, image_at: Callable[[int], bytes], positions: np.ndarray) -> Feed:
        def fetch(iteration: int) -> tuple[list[np.ndarray], np.ndarray]:
            # Wrapping round fills the last batch, and whatever DALI fetches ahead.
            batch = positions.take(np.arange(self.batch_size) + iteration * self.batch_size, mode="wrap")
            return [np.frombuffer(image_at(at), np.uint8) for at in batch.tolist()], batch

        def read() -> tuple[Node, Node]:
            encoded, fetched = fn.external_source(fetch, num_outputs=2, dtype=[types.UINT8, types.INT64])
            return encoded, fetched

        return read

    def _with_labels(
        self, split: Split, positions: np.ndarray, pipeline: Pipeline, images: int, first: int = 0
    ) -> Batches:
        """`positions` is the order in which the pipeline's feed reads."""
        used = first
        try:
            _require_unchanged(split)
            for batch, ids in self._run(pipeline, images, first):
                _require_unchanged(split)
                labels = split.labels[ids] if ids.dtype == np.int64 else split.decode(ids)
                yield batch, labels
                used += 1
        except RuntimeError as error:
            _require_unchanged(split)
            if not is_decoding_error(error):
                raise
            # DALI does not say which image it was. Those that were read last are the likeliest.
            suspects = positions[: (used + _BATCHES_AHEAD) * self.batch_size + _SHUFFLE_IMAGES][::-1]
            culprit = next(undecodable(split.image_for_dali, suspects.tolist(), self.threads), None)
            if culprit is None:
                raise
            file, number = split.locate(culprit)
            raise DataError(f"{file.record(number)}: DALI cannot decode it; `resattn check` lists all such") from error

    def _run(self, pipeline: Pipeline, images: int, first: int = 0) -> Batches:
        """Batches of images, with the ids from the feed."""
        pipeline.build()
        for number, start in enumerate(range(0, images, self.batch_size)):
            tensors, ids = pipeline.run()
            if number < first:
                continue
            batch = from_dali(tensors.as_tensor(), self.device)
            rows = min(self.batch_size, images - start)
            if rows < self.batch_size:
                batch = batch[:rows].copy()
            yield batch, ids.as_array()[:rows].copy()


def _require_unchanged(split: Split) -> None:
    """Our own reads check this each time, but DALI's reader does not."""
    file = split.files[0]
    if file.index_file:
        file.rec_file.require_unchanged()
        file.index_file.require_unchanged()
