"""New MXNet arrays, filled without waiting for MXNet's engine.

`mx.nd.array` and DALI's `feed_ndarray` first queue behind whatever the engine is computing, to be sure that
nothing uses the array. Nothing can use a new one.
"""

import ctypes
import mmap
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from resattn.net.graph.internals import address_of

_HUGE_PAGE = 2 << 20


def from_dali(tensor: Any, device: mx.Context) -> NDArray:
    """A float32 tensor on that device. The copy is finished on return, so DALI may use its buffer again."""
    array = mx.nd.empty(tuple(tensor.shape()), device)
    address, size = address_of(array), 4 * array.size
    if device.device_type == "cpu" and size > 2 * _HUGE_PAGE:  # faults on small pages take longer than the copy
        start = ctypes.c_void_p(int(address.value or 0) & -mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    tensor.copy_to_external(address)
    return array


def from_numpy(values: np.ndarray, device: mx.Context) -> NDArray:
    """As float32."""
    values, array = np.ascontiguousarray(values, np.float32), mx.nd.empty(values.shape)
    ctypes.memmove(address_of(array), values.ctypes.data, values.nbytes)
    return array.as_in_context(device)
