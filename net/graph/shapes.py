"""Give a net its shapes and first weights without running it."""

import mxnet as mx
from mxnet.gluon import Block, HybridBlock
from mxnet.ndarray import NDArray

from resattn.base.errors import NetError, cause_of
from resattn.base.quiet import ignore_warnings
from resattn.net.graph.further_outputs import whole_of
from resattn.net.graph.internals import finish_deferred_init, infer_shape
from resattn.net.graph.nodes import INPUT, trace

Shape = tuple[int, ...]
_BATCH = 2  # one image would hide a net that loses the batch's axis


def initialize(
    net: HybridBlock, name: str, size: tuple[int, int], outputs: int, device: mx.Context, blank: bool = False
) -> None:
    """For RGB images of this height and width. Weights or an initializer that the net has already are kept.

    With `blank`, new weights are zeros instead, and none has a gradient.
    """
    shapes, parameters = infer_shapes(net, name, size, outputs), net.collect_params()
    for parameter in parameters.values():
        if blank:
            parameter.grad_req = "null"
        try:
            parameter.list_ctx()
        except RuntimeError:
            vector = len(shapes.get(parameter.name) or parameter.shape or ()) < 2  # He's rule is for matrices
            parameter.allow_deferred_init = True
            default = mx.init.Uniform() if vector else mx.init.MSRAPrelu()
            parameter.initialize(mx.init.Zero() if blank else None, device, default)
        else:
            parameter.reset_ctx(device)
    for parameter in parameters.values():
        if parameter.name in shapes:
            parameter.shape = shapes[parameter.name]
        elif not parameter.shape or not all(parameter.shape):  # of a layer that is never called
            parameter.shape, parameter.grad_req = tuple(side or 1 for side in parameter.shape or (1,)), "null"
        finish_deferred_init(parameter)


def finish_by_running(net: Block, *inputs: NDArray) -> None:
    """Finish the deferred initialisation of any net, even one that has no graph.

    At inference, oneDNN reorders a convolution's weights in place and asynchronously. Reading them meanwhile gives
    scrambled values or the error `!IsMKLDNNData()`, and BytePS cannot read the reordered ones at all.
    """
    net(*inputs)
    mx.nd.waitall()
    for parameter in net.collect_params().values():
        parameter.reset_ctx(parameter.list_ctx())  # a copy, in the plain layout


def infer_shapes(net: HybridBlock, name: str, size: tuple[int, int], outputs: int) -> dict[str, Shape]:
    """The parameters' shapes. Refuses a net that does not map images of this size to `outputs` logits."""
    refusal = f"{name} is no classifier of {size[0]} x {size[1]} images"
    try:
        with ignore_warnings():  # Gluon's, about a net that may be refused anyway
            symbol = trace(whole_of(net)).symbol()
            known = {p.name: tuple(p.shape) for p in net.collect_params().values() if p.shape and all(p.shape)}
            given = {key: known[key] for key in symbol.list_inputs() if key in known} | {INPUT: (_BATCH, 3, *size)}
            arguments, results, statistics = infer_shape(symbol, given)
    except (mx.MXNetError, ValueError, TypeError, AssertionError, NotImplementedError) as error:
        raise NetError(f"{refusal}: {cause_of(error)}") from error
    if results is None:
        raise NetError(f"{refusal}: some of its shapes do not follow from the images'")
    if results[0] != (_BATCH, outputs):
        gives = " and ".join(map(str, results))
        raise NetError(f"{refusal}: for {_BATCH} of them it gives {gives}, not {(_BATCH, outputs)}")
    return dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + statistics, strict=True))
