"""Gluon's `.params` format, to and from bytes."""

import ctypes
import os

import mxnet as mx
import numpy as np
from mxnet.gluon import Block

_CLOSE_ON_EXEC = 1


def dump_parameters(net: Block) -> bytes:
    """What `save_parameters` writes, in float32."""
    return dump_arrays(
        {name: p.data().astype("float32", copy=False) for name, p in net._collect_params_with_prefix().items()}
    )


def dump_arrays(arrays: dict[str, mx.nd.NDArray]) -> bytes:
    """Through memory, since MXNet overlooks a full disk."""
    # conda's Python is built without os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"params", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "rb") as file:
        mx.nd.save(f"/proc/self/fd/{file.fileno()}", arrays)
        return file.read()


def parse_parameters(content: bytes) -> dict[str, np.ndarray]:
    return {name: array.asnumpy() for name, array in mx.nd.load_frombuffer(content).items()}


def load_parameters(net: Block, content: bytes) -> None:
    arrays = parse_parameters(content)
    for name, parameter in net._collect_params_with_prefix().items():
        parameter.set_data(mx.nd.array(arrays[name], dtype=parameter.dtype))
