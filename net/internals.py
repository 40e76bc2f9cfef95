"""Every use of MXNet's private names. They hold for 1.9.1, which is its last release."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet.gluon import Block, HybridBlock, Parameter, nn
from mxnet.ndarray import NDArray


def children_of(block: Block) -> list[Block]:
    return list(block._children.values())


def own_parameters(block: Block) -> dict[str, Parameter]:
    """The block's parameters, without those of its children."""
    return dict(block._reg_params)


def parameters_by_path(net: Block) -> dict[str, Parameter]:
    """By the names of `save_parameters`. A shared parameter stands under each of its names."""
    return net._collect_params_with_prefix()


def operator_options(layer: Block) -> dict[str, Any]:
    """What a BatchNorm or convolution passes to its operator. Changing them changes the layer."""
    return layer._kwargs


def is_batch_norm(block: Block) -> bool:
    return isinstance(block, nn.basic_layers._BatchNorm)


def finish_deferred_init(parameter: Parameter) -> None:
    parameter._finish_deferred_init()


def rebind(parameter: Parameter, weights: NDArray, gradient: NDArray) -> None:
    """Make a parameter on one device live in these arrays."""
    parameter._data, parameter._grad = [weights], [gradient]
    mx.autograd.mark_variables([weights], [gradient], "write")


def release_weights(net: Block) -> None:
    """Drop the net's own references to its arrays. It cannot be used afterwards."""
    for parameter in net.collect_params().values():
        parameter._data = parameter._grad = None


def copy_into(source: NDArray, target: NDArray) -> None:
    """`copyto` without its checks in Python."""
    mx.nd._internal._copyto(source, out=target)


def rows_of(array: NDArray, start: int, stop: int) -> NDArray:
    """The view `array[start:stop]`, without the indexing's slow parsing."""
    return array._slice(start, stop)


def set_update_count(optimizer: mx.optimizer.Optimizer, updates: int) -> None:
    """Set the number of updates that the optimizer assumes for every weight."""
    optimizer.begin_num_update = optimizer.num_update = updates
    optimizer._index_update_count.clear()


def parameters_of(trainer: mx.gluon.Trainer) -> list[Parameter]:
    """The trainer's parameters, in the order of their indexes."""
    return list(trainer._params)


def start_now(trainer: mx.gluon.Trainer) -> None:
    """Run the initialisation that the trainer defers to its first step. BytePS's then broadcasts the weights."""
    trainer._init_kvstore()
    trainer._init_params()


def set_attributes(symbol: mx.sym.Symbol, attributes: dict[str, str]) -> None:
    symbol._set_attr(**attributes)


def apply_operator(name: str, inputs: list[Any], attributes: dict[str, str], symbolic: bool) -> Any:
    """An operator by the name and attributes that a graph's JSON gives it, on symbols or on arrays."""
    handle, keys, values = _handle_of(name), list(attributes), list(attributes.values())
    if symbolic:
        label = mx.name.NameManager.current.get(None, name.strip("_").lower())
        return mx.sym._internal._symbol_creator(handle, inputs, None, keys, values, label, False, False)
    return mx.nd._internal._imperative_invoke(handle, inputs, keys, values, None, False, False)


@contextmanager
def intercept_operators(names: tuple[str, ...], run: Callable[..., Any]) -> Iterator[None]:
    """For a while, `mx.nd`'s calls of these operators go to `run(name, inputs, attributes)`."""
    by_handle, usual = {_handle_of(name): name for name in names}, mx.nd.register._imperative_invoke

    def invoke(handle: int, inputs: Any, keys: list[str], values: list[Any], out: Any, *flags: bool) -> Any:
        if handle not in by_handle or out is not None:  # autograd records no call with `out`
            return usual(handle, inputs, keys, values, out, *flags)
        return run(by_handle[handle], list(inputs), dict(zip(keys, map(str, values), strict=True)))

    mx.nd.register._imperative_invoke = invoke
    try:
        yield
    finally:
        mx.nd.register._imperative_invoke = usual


def rewrite_when_hybridized(block: HybridBlock, rewrite: Callable[..., mx.sym.Symbol]) -> None:
    """Gluon will run `rewrite(symbol, arrays)` in place of the block's graph. It still exports the original.

    `arrays` holds the first call's inputs and the parameters, by their names in the symbol.
    """

    def get_graph(*args: Any) -> tuple[list[mx.sym.Symbol], mx.sym.Symbol]:
        variables, symbol = type(block)._get_graph(block, *args)
        inputs = [each for each in mx.gluon.block._flatten(args, "input")[0] if each is not None]
        arrays = {variable.name: array for variable, array in zip(variables, inputs, strict=True)}
        for name, parameter in block.collect_params().items():
            with suppress(mx.gluon.parameter.DeferredInitializationError):
                arrays[name] = parameter.list_data()[0]
        return variables, rewrite(symbol, {name: arrays[name] for name in symbol.list_inputs() if name in arrays})

    block._get_graph = get_graph


@cache
def _handle_of(operator: str) -> int:
    handle = mx.base.OpHandle()
    mx.base.check_call(mx.base._LIB.NNGetOpHandle(operator.encode(), ctypes.byref(handle)))
    return handle.value


def address_of(array: NDArray) -> ctypes.c_void_p:
    """The array's data pointer. This does not wait for MXNet's engine."""
    address = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    return address


def load_library(path: Path) -> None:
    """`mx.library.load` would also spend half a second on Python wrappers, which nothing calls."""
    mx.base.check_call(mx.base._LIB.MXLoadLib(os.fsencode(path), 0))


def onnx_exporter() -> Any:
    """What `mx.onnx.export_model` runs, which alone can be told the opset."""
    return mx.onnx.mx2onnx._export_onnx.MXNetGraph()


def gluoncv_builders(gluoncv: Any) -> dict[str, Any]:
    """The function behind each name in GluonCV's zoo."""
    return gluoncv.model_zoo.model_zoo._models
