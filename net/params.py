"""Gluon's `.params` format, to and from NumPy's arrays. MXNet's own reader opens the device that saved each one."""

import io
import math
import struct

import numpy as np

from resattn.base.errors import NetError

_FILE = 0x112
_DENSE_ONLY, _ANY_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA  # the versions of an array
_TYPES = [np.dtype(name) for name in ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")]
_CPU = (1, 0)


def dump_arrays(arrays: dict[str, np.ndarray]) -> bytes:
    """What `mx.nd.save` writes for these arrays on a CPU."""
    pieces = [struct.pack("<3Q", _FILE, 0, len(arrays))]
    for array in map(np.atleast_1d, arrays.values()):
        header = _ANY_STORAGE, 0, array.ndim, *array.shape, *_CPU, _TYPES.index(array.dtype)
        pieces += [struct.pack(f"<Iii{array.ndim}q3i", *header), array.tobytes()]
    pieces.append(struct.pack("<Q", len(arrays)))
    for name in map(str.encode, arrays):
        pieces += [struct.pack("<Q", len(name)), name]
    return b"".join(pieces)


def parse_arrays(content: bytes, origin: str = "the weights") -> dict[str, np.ndarray]:
    """Read-only views of `content`. `origin` names the file in an error."""
    stream = io.BytesIO(content)
    try:
        magic, _, count = _take(stream, "3Q")
        if magic != _FILE:
            raise ValueError("it has another format")
        arrays = [_take_array(stream, content) for _ in range(count)]
        if _take(stream, "Q") != (count,):
            raise ValueError("its arrays have no names")
        return {_take_bytes(stream, *_take(stream, "Q")).decode(): array for array in arrays}
    except (ValueError, OverflowError) as error:
        raise NetError(f"{origin}: not a whole .params file of Gluon's: {error}") from error


def _take_array(stream: io.BytesIO, content: bytes) -> np.ndarray:
    (version,) = _take(stream, "I")
    if version not in (_DENSE_ONLY, _ANY_STORAGE, _NUMPY_SHAPES):
        raise ValueError("an array's header is damaged")
    if version != _DENSE_ONLY and _take(stream, "i") != (0,):
        raise ValueError("an array is sparse")
    (axes,) = _take(stream, "I")
    *shape, _, _, kind = _take(stream, f"{axes}Q3I")  # the two between are the device
    if kind >= len(_TYPES):
        raise ValueError("an array's type is unknown")
    start, size = stream.tell(), math.prod(shape) * _TYPES[kind].itemsize
    if start + size > len(content):
        raise ValueError("it ends too soon")
    stream.seek(start + size)
    return np.ndarray(shape, _TYPES[kind], content, start)


def _take(stream: io.BytesIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(f"<{layout}", _take_bytes(stream, struct.calcsize(f"<{layout}")))


def _take_bytes(stream: io.BytesIO, count: int) -> bytes:
    if len(content := stream.read(count)) < count:
        raise ValueError("it ends too soon")
    return content
