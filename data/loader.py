"""Batches for one worker: DALI pipelines over a split, handed over as MXNet arrays.

DALI's reader and random operators hold state, so each epoch gets a pipeline of its own, seeded from
(seed, rank, epoch). Resuming builds the same one and skips the batches that were used.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import mxnet as mx
import numpy as np
from nvidia.dali import Pipeline, fn, pipeline_def, types

from data.dataset import Split
from data.errors import DataError
from data.graph import Augmentation, Graph, Node, View
from data.handover import from_dali
from data.sampling import draw_epoch, is_clustered, shard

Feed = Callable[[], tuple[Node, Node]]  # puts encoded images and their labels into the graph
Batches = Iterator[tuple[mx.nd.NDArray, np.ndarray]]
_SHUFFLE_IMAGES, _SHUFFLE_BYTES = 16_384, 256 << 20  # the most that the reader's buffer holds


@dataclass(frozen=True)
class Loader:
    view: View
    batch_size: int
    device: mx.Context
    threads: int = 2
    rank: int = 0
    size: int = 1
    seed: int = 0
    stored_size: tuple[int, ...] | None = None

    def training(
        self,
        split: Split,
        augmentation: Augmentation,
        epoch: int,
        first: int = 0,
        class_weights: np.ndarray | None = None,
    ) -> Batches:
        """The epoch's full batches from number `first` on; every rank gets equally many."""
        count = len(split) // (self.batch_size * self.size)
        if class_weights is None and split.is_whole and not is_clustered(split.labels):
            # The shards go round, so that the images left over differ from epoch to epoch.
            feed = self._reader(split, (self.rank + epoch) % self.size, shuffle=True)
        else:
            drawn = draw_epoch(split.labels, class_weights, self.seed, epoch)
            feed = self._chosen(split.image, split.labels, drawn[self.rank :: self.size])
        pipeline = self.pipeline(feed, augmentation, epoch)
        return self._run(pipeline, count * self.batch_size, str(split.files[0].path), first)

    def validation(self, split: Split) -> Batches:
        """This rank's share in file order: over all ranks, each image once."""
        mine = shard(len(split), self.rank, self.size)
        if not mine:
            return iter(())
        if split.is_whole and len(split) >= self.size:
            feed = self._reader(split, self.rank, shuffle=False)
        else:
            feed = self._chosen(split.image, split.labels, np.array(mine))
        return self._run(self.pipeline(feed), len(mine), str(split.files[0].path))

    def images(self, encoded: Sequence[bytes]) -> Iterator[mx.nd.NDArray]:
        """Loose images, treated as in validation."""
        feed = self._chosen(encoded.__getitem__, np.zeros(len(encoded)), np.arange(len(encoded)))
        return (images for images, _ in self._run(self.pipeline(feed), len(encoded), "the given images"))

    def at_size(self, side: int) -> "Loader":
        """The same loader with the view's shorter side changed."""
        height, width = (round(old * side / min(self.view.size)) for old in self.view.size)
        return replace(self, view=replace(self.view, size=(height, width)))

    def pipeline(self, feed: Feed, augmentation: Augmentation | None = None, epoch: int = 0) -> Pipeline:
        gpu = self.device.device_type == "gpu"
        graph = Graph(self.view, augmentation, gpu, self.stored_size, epoch)

        def define() -> tuple[Node, Node]:
            encoded, labels = feed()
            return graph(encoded), labels

        return pipeline_def(
            define,
            batch_size=self.batch_size,
            num_threads=self.threads,
            device_id=self.device.device_id if gpu else None,
            seed=int(np.random.SeedSequence([self.seed, self.rank, epoch]).generate_state(1)[0] >> 1),
            enable_conditionals=augmentation is not None and augmentation.policy != "none",
        )()

    def _reader(self, split: Split, shard_id: int, shuffle: bool) -> Feed:
        record_bytes = sum(file.size for file in split.files) // len(split)

        def read() -> tuple[Node, Node]:
            encoded, labels = fn.readers.mxnet(
                path=[str(file.path) for file in split.files],
                index_path=[str(file.index_path) for file in split.files],
                shard_id=shard_id,
                num_shards=self.size,
                stick_to_shard=True,
                random_shuffle=shuffle,
                initial_fill=max(1, min(len(split) // self.size, _SHUFFLE_IMAGES, _SHUFFLE_BYTES // record_bytes)),
                tensor_init_bytes=record_bytes,  # the default is a megabyte for each buffered image
            )
            return encoded, labels

        return read

    def _chosen(self, image_at: Callable[[int], bytes], labels: np.ndarray, positions: np.ndarray) -> Feed:
        def fetch(iteration: int) -> tuple[list[np.ndarray], np.ndarray]:
            # Wrapping round fills the last batch, and whatever DALI fetches ahead.
            batch = positions.take(np.arange(self.batch_size) + iteration * self.batch_size, mode="wrap")
            return [np.frombuffer(image_at(at), np.uint8) for at in batch], labels[batch, None].astype(np.float32)

        def read() -> tuple[Node, Node]:
            encoded, fetched = fn.external_source(fetch, num_outputs=2, dtype=[types.UINT8, types.FLOAT])
            return encoded, fetched

        return read

    def _run(self, pipeline: Pipeline, images: int, origin: str, first: int = 0) -> Batches:
        pipeline.build()
        for number, start in enumerate(range(0, images, self.batch_size)):
            try:
                tensors, labels = pipeline.run()
            except RuntimeError as error:
                if "decoders__Image" not in str(error) and "decoders.image" not in str(error):
                    raise
                raise DataError(f"{origin}: an image cannot be decoded; `resattn check` names it") from error
            if number < first:
                continue
            batch = from_dali(tensors.as_tensor(), self.device)
            rows = min(self.batch_size, images - start)
            yield batch if rows == self.batch_size else batch[:rows].copy(), labels.as_array()[:rows, 0].astype(int)
