"""The validation transform for images that are in no record file."""

import os
from collections import defaultdict
from collections.abc import Sequence

import mxnet as mx
import numpy as np
from nvidia.dali import fn, pipeline_def, types

from resattn.base.errors import DataError
from resattn.data.decode_errors import is_decoding_error
from resattn.data.images import StoredImage
from resattn.data.pipeline import ImagePipeline, Node
from resattn.data.to_ndarray import from_dali
from resattn.data.transform import EvalTransform


class Preprocessor:
    """Turns up to `batch_size` images into a batch for the net. It keeps its DALI pipeline between calls."""

    def __init__(self, transform: EvalTransform, batch_size: int, device: mx.Context) -> None:
        self._transform, self.batch_size, self._device = transform, batch_size, device
        self._idle: dict[int, list[_Pipeline]] = defaultdict(list)  # by process, since a fork lacks DALI's threads

    def __call__(self, images: Sequence[StoredImage]) -> mx.nd.NDArray:
        # A pipeline is put back only after a complete run. So threads never share one, and none that was interrupted
        # can hand its images to a later call.
        idle = self._idle[os.getpid()]
        try:
            pipeline = idle.pop()
        except IndexError:
            pipeline = _Pipeline(self._transform, self.batch_size, self._device)
        batch = pipeline.run(images)
        idle.append(pipeline)
        return batch


class _Pipeline:
    """Synchronous, with no prefetching.

    On a CPU it takes the pixels that Pillow has already decoded, which equal DALI's. A GPU's decoder rounds otherwise,
    so there it decodes again, as validation does.
    """

    def __init__(self, transform: EvalTransform, batch_size: int, device: mx.Context) -> None:
        self._device, self._gpu, self._channels = device, device.device_type == "gpu", transform.channels
        self._arrays = arrays = list[np.ndarray]()
        graph = ImagePipeline(transform, gpu=self._gpu)

        def define() -> Node:
            if graph.gpu:
                return graph(fn.external_source(lambda: arrays, dtype=types.UINT8))
            return graph.for_validation(
                fn.external_source(lambda: arrays, dtype=types.UINT8, layout="HWC", no_copy=True)
            )

        self._dali = pipeline_def(
            define,
            batch_size=batch_size,
            num_threads=min(batch_size, len(os.sched_getaffinity(0))),
            device_id=device.device_id if self._gpu else None,
            prefetch_queue_depth=1,
            exec_async=False,
            exec_pipelined=False,
        )()
        self._dali.build()

    def run(self, images: Sequence[StoredImage]) -> mx.nd.NDArray:
        self._arrays[:] = map(self._as_array, images)
        try:
            return from_dali(self._dali.run()[0].as_tensor(), self._device)
        except RuntimeError as error:
            if not is_decoding_error(error):
                raise
            raise DataError("the given images: one of them cannot be decoded") from error
        finally:
            self._arrays.clear()

    def _as_array(self, image: StoredImage) -> np.ndarray:
        if self._gpu:
            return np.frombuffer(image.encoded(), np.uint8)
        return np.ascontiguousarray(image.pixels()[..., self._channels])
