"""A net's weights to and from the bytes of `net.params`, which name no device."""

import mxnet as mx
from mxnet.gluon import Block

from resattn.base.errors import EngineError
from resattn.net.graph.internals import parameters_by_path
from resattn.net.params import dump_arrays, parse_arrays


def dump_parameters(net: Block) -> bytes:
    """What `save_parameters` writes, in float32."""
    arrays = {name: parameter.data().asnumpy() for name, parameter in parameters_by_path(net).items()}
    return dump_arrays({name: array.astype("float32", copy=False) for name, array in arrays.items()})


def load_parameters(net: Block, content: bytes) -> None:
    arrays = parse_arrays(content)
    for name, parameter in parameters_by_path(net).items():
        if name not in arrays or arrays[name].shape != parameter.shape:
            raise EngineError(f"the checkpoint has no weights that fit {name}; it holds another net")
        parameter.set_data(mx.nd.array(arrays[name], parameter.list_ctx()[0], parameter.dtype))
