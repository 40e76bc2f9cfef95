"""Every use of MXNet's private names. They hold for 1.9.1, which is its last release."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet.gluon import Block, HybridBlock, Parameter, nn
from mxnet.ndarray import NDArray

from resattn.base.quiet import ignore_warnings

_INTERCEPTED = ContextVar[dict[int, Callable[..., Any]] | None]("intercepted", default=None)  # by operators' handles


def children_of(block: Block) -> list[Block]:
    return list(block._children.values())


def share_children(wrapper: Block, block: Block) -> None:
    """Make the block's children the wrapper's too, so that their parameters keep their names."""
    for name, child in block._children.items():
        wrapper.register_child(child, name)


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


def infer_shape(symbol: mx.sym.Symbol, shapes: dict[str, tuple[int, ...]]) -> Any:
    """`Symbol.infer_shape`, which would print before it raises, and warn before it returns None."""
    return symbol._infer_shape_impl(False, **shapes)


def apply_operator(name: str, inputs: list[Any], attributes: dict[str, str], symbolic: bool) -> Any:
    """An operator by the name and attributes that a graph's JSON gives it, on symbols or on arrays."""
    handle, keys, values = _handle_of(name), list(attributes), list(attributes.values())
    if symbolic:
        label = mx.name.NameManager.current.get(None, name.strip("_").lower())
        return mx.sym._internal._symbol_creator(handle, inputs, None, keys, values, label, False, False)
    return mx.nd._internal._imperative_invoke(handle, inputs, keys, values, None, False, False)


@contextmanager
def intercept_operators(names: tuple[str, ...], run: Callable[..., Any]) -> Iterator[None]:
    """For a while, this thread's calls of these operators of `mx.nd` go to `run(name, inputs, attributes)`."""
    mx.nd.register._imperative_invoke = _invoke  # for good, since another thread may still need it
    token = _INTERCEPTED.set({_handle_of(name): partial(run, name) for name in names})
    try:
        yield
    finally:
        _INTERCEPTED.reset(token)


def _invoke(handle: int, inputs: Any, keys: list[str], values: list[Any], out: Any, *flags: bool) -> Any:
    run = (_INTERCEPTED.get() or {}).get(handle)
    if not run or out is not None:  # autograd records no call with `out`
        return mx.nd._internal._imperative_invoke(handle, inputs, keys, values, out, *flags)
    return run(list(inputs), dict(zip(keys, map(str, values), strict=True)))


def rewrite_when_hybridized(block: HybridBlock, rewrite: Callable[..., tuple[mx.sym.Symbol, bool]]) -> None:
    """Gluon will run the graph from `rewrite(symbol, arrays)` in place of the block's. It still exports the original.

    `arrays` holds the call's inputs and the parameters, by their names in the symbol. `rewrite` also says whether its
    graph holds only for inputs of these sizes. If so, it is asked again whenever they change, apart from the batch's.
    """
    fixed_for: list[tuple[int, ...]] | None = None

    def inputs_in(args: tuple[Any, ...]) -> list[NDArray]:
        return [each for each in mx.gluon.block._flatten(args, "input")[0] if each is not None]

    def sizes_in(args: tuple[Any, ...]) -> list[tuple[int, ...]]:
        return [each.shape[1:] for each in inputs_in(args)]

    def get_graph(*args: Any) -> tuple[list[mx.sym.Symbol], mx.sym.Symbol]:
        nonlocal fixed_for
        variables, symbol = type(block)._get_graph(block, *args)
        arrays = {variable.name: array for variable, array in zip(variables, inputs_in(args), strict=True)}
        for name, parameter in block.collect_params().items():
            with suppress(mx.gluon.parameter.DeferredInitializationError):
                arrays[name] = parameter.list_data()[0]
        symbol, is_fixed = rewrite(symbol, {name: arrays[name] for name in symbol.list_inputs() if name in arrays})
        fixed_for = sizes_in(args) if is_fixed else None
        return variables, symbol

    def call_cached_op(*args: Any) -> Any:
        if fixed_for is not None and fixed_for != sizes_in(args):
            block._cached_op, block._cached_op_args = None, []
        # Gluon warns of parameters that a new graph does not use, as those of an auxiliary head in predicting.
        with nullcontext() if block._cached_op else ignore_warnings(UserWarning):
            return type(block)._call_cached_op(block, *args)

    block._get_graph, block._call_cached_op = get_graph, call_cached_op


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
