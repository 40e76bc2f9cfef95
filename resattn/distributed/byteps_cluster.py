"""The cluster over BytePS. No other file imports BytePS's worker."""

import os
import tempfile
import warnings
from typing import Any

import byteps.mxnet as bps
import mxnet as mx
import numpy as np
from byteps.mxnet.ops import MXNET_LIB_CTYPES

from resattn.distributed.cluster import Cluster, refuse_compression
from resattn.distributed.watchdog import Watchdog
from resattn.net.graph.internals import parameters_of, start_now

_LARGEST_MESSAGE = 1 << 22


class BytePSCluster(Cluster):
    def __init__(self, device: mx.Context, watchdog: Watchdog) -> None:
        super().__init__(device)
        # A stock build returns no status here, and Python checks one all the same.
        MXNET_LIB_CTYPES.byteps_mxnet_declare_tensor.restype = lambda _: 0
        bps.init()
        self.rank, self.size = bps.rank(), bps.size()
        self._watchdog = watchdog
        self._latest: dict[str, mx.nd.NDArray] = {}

    def sum(self, name: str, array: mx.nd.NDArray) -> mx.nd.NDArray:
        if name not in self._latest:
            bps.byteps_declare_tensor(name)
        # Two exchanges under one name must not overlap, and MXNet's engine makes this copy wait for the one before.
        with mx.autograd.pause():
            total = self._latest[name] = mx.nd.reshape_like(array, self._latest.get(name, array))
        self.sum_in_place(name, total)
        return total

    def sum_in_place(self, name: str, array: mx.nd.NDArray) -> None:
        bps.byteps_push_pull(array, name=name, is_average=False)
        self.note_progress()

    def gather(self, message: bytes) -> list[bytes]:
        """BytePS can only add, so each rank writes into its own slice of an array of zeros."""
        lengths = np.zeros(self.size)
        lengths[self.rank] = len(message)
        ends = np.cumsum([0, *self._sum_now("lengths", lengths)]).astype(int)
        # A name keeps its size, so the sizes are few: powers of four, in pieces past the largest.
        piece = min(4 ** max(5, (int(ends[-1]).bit_length() + 1) // 2), _LARGEST_MESSAGE)
        joined = np.zeros(-(-ends[-1] // piece) * piece, np.uint8)
        joined[ends[self.rank] : ends[self.rank + 1]] = np.frombuffer(message, np.uint8)
        for part in joined.view(np.int32).reshape(-1, piece // 4):
            part[:] = self._sum_now(f"bytes_{piece}", part)
        return [joined[start:end].tobytes() for start, end in zip(ends, ends[1:], strict=False)]

    def make_trainer(
        self, parameters: mx.gluon.ParameterDict, optimizer: Any, compression: str, topk_fraction: float
    ) -> mx.gluon.Trainer:
        if os.environ["DMLC_NUM_WORKER"] == "1" and os.environ.get("BYTEPS_FORCE_DISTRIBUTED") != "1":
            refuse_compression(compression)
        compression_params = {
            "none": None,
            "fp16": {"fp16": True},
            "onebit": {"compressor": "onebit", "scaling": True, "ef": "vanilla"},
            "topk": {"compressor": "topk", "k": topk_fraction, "ef": "vanilla"},
        }[compression]
        return _Trainer(parameters, optimizer, compression_params)

    def note_progress(self) -> None:
        self._watchdog.note_progress()

    def close(self) -> None:
        mx.nd.waitall()
        bps.shutdown()

    def _sum_now(self, name: str, values: np.ndarray) -> np.ndarray:
        return self.sum(name, mx.nd.array(values, self.device, values.dtype)).asnumpy()


class _Trainer(bps.DistributedTrainer):
    """BytePS's trainer, without its `lr.s` in the working directory and with the weights broadcast at once."""

    def __init__(self, parameters: mx.gluon.ParameterDict, optimizer: Any, compression: dict[str, Any] | None) -> None:
        here = os.getcwd()
        with tempfile.TemporaryDirectory() as elsewhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that fp16 names no compressor
            os.chdir(elsewhere)
            try:
                super().__init__(parameters, optimizer, compression_params=compression)
            finally:
                os.chdir(here)
        start_now(self)

    def allreduce_grads(self) -> None:
        """Only sum. The base class also divides by the ranks, which the backward pass has done at no cost."""
        for number, bucket in enumerate(parameters_of(self)):
            gradient, compressor = bucket.grad(), self._intra_compressors[bucket.name]
            sent, context = compressor.compress(gradient)
            bps.byteps_push_pull(sent, is_average=False, name=f"gradient_{number}", priority=-number)
            if sent is not gradient:
                gradient[:] = compressor.decompress(sent, context)

    def __del__(self) -> None:
        """The base class would delete an `lr.s` that is not ours."""
